"""Who a request is from: named tokens with roles, and the browser sessions that they sign."""

import hmac
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from toolq import ConfigurationError

Role = Literal["view", "start", "approve", "admin"]

ROLES: tuple[Role, ...] = get_args(Role)
SESSION_SECONDS = 12 * 3600
_IMPLIED: dict[str, Iterable[Role]] = {"approve": ["view"], "admin": ROLES}
_NAME = re.compile(r"[\w.@-]{1,64}")
_SECRET = re.compile(r"[!-~]{16,512}")


@dataclass(frozen=True, slots=True)
class Token:
    name: str
    roles: frozenset[str]
    secret: str = field(repr=False)

    def session(self, expires: int) -> str:
        """Signed with the token itself: any replica can check it, and removing the token ends it."""
        signature = hmac.new(self.secret.encode(), f"session {self.name} {expires}".encode(), "sha256")
        return f"{expires}.{signature.hexdigest()}"


def _read_token(position: int, entry: str) -> Token:
    """The messages quote no part of an entry, as a misplaced secret could be in any."""
    subject = f"Entry {position} of TOOLQ_TOKENS"
    parts = [part.strip() for part in entry.split(":", 2)]
    if len(parts) != 3:
        raise ConfigurationError(f"{subject} must look like name:role+role:secret.")
    name, secret, roles = parts[0], parts[2], {role.strip() for role in parts[1].split("+")}
    if not _NAME.fullmatch(name):
        raise ConfigurationError(f"{subject} needs a name of 1 to 64 letters, digits, _ . @ or -.")
    if not roles <= set(ROLES):
        raise ConfigurationError(f"{subject} has an unknown role; the roles are {', '.join(ROLES)}.")
    if not _SECRET.fullmatch(secret):
        raise ConfigurationError(
            f"{subject} needs a secret of 16 to 512 ASCII characters with no spaces; "
            "`openssl rand -hex 24` makes one."
        )
    return Token(name, frozenset(roles.union(*(_IMPLIED.get(role, ()) for role in roles))), secret)


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class Access:
    """`tokens` is "name:role+role:secret", separated by commas or lines. With none, one is generated.

    `generated_before` is used in its place, so that a browser stays signed in across a restart.
    """

    def __init__(self, tokens: str, generated_before: str | None = None) -> None:
        entries = [entry for entry in re.split(r"[,\n]", tokens) if entry.strip()]
        self.generated = None if entries else generated_before or secrets.token_urlsafe(24)
        entries = entries or [f"admin:admin:{self.generated}"]
        self._tokens = [_read_token(position, entry) for position, entry in enumerate(entries, 1)]
        if len({token.secret for token in self._tokens}) < len(self._tokens):
            raise ConfigurationError("Two entries of TOOLQ_TOKENS share a secret; give each its own.")

    def by_secret(self, secret: str) -> Token | None:
        return next((token for token in self._tokens if _same(secret.strip(), token.secret)), None)

    def by_session(self, session: str) -> Token | None:
        match = re.match(r"([0-9]{1,12})\.", session)
        if not match or (expires := int(match[1])) < time.time():
            return None
        return next((token for token in self._tokens if _same(session, token.session(expires))), None)
