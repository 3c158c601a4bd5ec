"""The vendors' environment variables. No error here quotes a value, as any of them may hold a key."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from toolq.core.checks import is_header_name
from toolq.core.provider import Endpoint
from toolq.errors import ConfigurationError

_VISIBLE_ASCII = re.compile(r"[!-~]*")
_NAMES_A_SECRET = re.compile(r"auth|cookie|key|password|secret|token")


def read_endpoint(
    environ: Mapping[str, str],
    *,
    vendor: str,
    key_variables: Sequence[str],
    default_url: str,
    path: str,
    headers: Mapping[str, str],
) -> Endpoint:
    """`vendor` is the prefix of the variables. The first of `key_variables` that is set wins."""
    key = next(filter(None, (read_token(environ, name) for name in key_variables)), None)
    if key is None:
        raise ConfigurationError(
            f"{key_variables[0]} is not set; set it where the orchestrator runs "
            "(to any word, if the server needs no key)."
        )
    url, password = read_url(environ, f"{vendor}_BASE_URL", default_url, path)
    custom = _custom_headers(environ, f"{vendor}_CUSTOM_HEADERS")
    secrets = [key, password, unquote(password)]
    secrets += [value.rpartition(" ")[2] for name, value in custom.items() if _NAMES_A_SECRET.search(name)]
    return Endpoint(
        url,
        {"authorization": f"Bearer {key}", "content-type": "application/json", **headers, **custom},
        tuple(dict.fromkeys(filter(None, secrets))),
    )


def read_token(environ: Mapping[str, str], variable: str) -> str:
    value = environ.get(variable, "")
    if not _VISIBLE_ASCII.fullmatch(value):
        raise ConfigurationError(
            f"{variable} holds a space, a line break or a character outside ASCII; set it again without."
        )
    return value


def read_url(environ: Mapping[str, str], variable: str, default: str, path: str) -> tuple[str, str]:
    """The endpoint's URL, and the password in it if any."""
    base = environ.get(variable, "").strip() or default
    problem = ConfigurationError(f"{variable} must be an http:// or https:// URL, such as {default}.")
    try:
        parts = urlsplit(base)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise problem from None
    if not usable or " " in base or not base.isprintable():
        raise problem
    return parts._replace(path=parts.path.rstrip("/") + path, fragment="").geturl(), parts.password or ""


def _custom_headers(environ: Mapping[str, str], variable: str) -> dict[str, str]:
    headers = {}
    for line in filter(str.strip, environ.get(variable, "").split("\n")):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not (colon and is_header_name(name) and value.isascii() and value.isprintable()):
            raise ConfigurationError(f"{variable} must hold one `Name: value` in ASCII on each line.")
        headers[name.lower()] = value
    return headers
