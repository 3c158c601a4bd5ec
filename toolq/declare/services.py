"""A back-office system that tools share: its HTTP client, credentials, limits and breaker."""

import functools
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast
from urllib.parse import urlsplit

from toolq.auth import Auth
from toolq.client.client import Client
from toolq.core.call import Call, current_clients
from toolq.core.checks import check_label, check_positive, check_type, is_header_name
from toolq.declare.limits import Limit
from toolq.declare.tools.options import ToolOptions
from toolq.declare.tools.tool import AnyTool, is_async
from toolq.errors import ConfigurationError

if TYPE_CHECKING:
    import httpx

    from toolq.declare.openapi.tools import Fixed, OpenAPITools


def check_credentials(owner: str, auth: object, headers: Mapping[str, str]) -> None:
    check_type(f"headers of {owner}", headers, Mapping)
    for name, value in headers.items():
        if not is_header_name(name):
            raise ConfigurationError(f"A header of {owner} has an illegal name: use letters, digits and -.")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ConfigurationError(
                f"The header {name!r} of {owner} must be one line of ASCII text; "
                "for a value that depends on the call, use auth=Header(...)."
            )
    if isinstance(auth, Sequence | Mapping | int):
        raise ConfigurationError(
            f"The auth of {owner} must be from toolq.auth, an httpx.Auth or a function; "
            'for a key, write auth=Bearer(env("NAME")).'
        )


def checked_base_url(owner: str, base_url: object) -> str:
    try:
        parts = urlsplit(base_url if isinstance(base_url, str) else "")
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url:
        raise ConfigurationError(f"The base_url of {owner} must look like https://host/path.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigurationError(f"The base_url of {owner} cannot have a login or a query; use auth=.")
    return parts.geturl().strip()


@dataclass(eq=False, kw_only=True)
class Service:
    """Made by `app.service`."""

    _client: Client = field(repr=False)
    _register: Callable[[AnyTool], AnyTool] = field(repr=False)
    name: str
    base_url: str | Callable[[Call], str] | None = field(repr=False)
    auth: "Auth | None" = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout: float | None
    tls: ssl.SSLContext | None = field(repr=False)
    limit: Limit

    def __post_init__(self) -> None:
        check_positive(f"The timeout of service {self.name!r}", self.timeout)
        if is_async(self.base_url):
            raise ConfigurationError(
                f"The base_url of service {self.name!r} must be a string, such as os.environ['URL'], or a "
                "plain `def` of the call; env() is for credentials."
            )
        if not (self.base_url is None or callable(self.base_url)):
            self._checked(self.base_url)
        check_credentials(f"service {self.name!r}", self.auth, self.headers)

    def _checked(self, base_url: object) -> str:
        return checked_base_url(f"service {self.name!r}", base_url)

    def _base_url_for(self, call: Call) -> str:
        return self._checked(self.base_url(call)) if callable(self.base_url) else self._fixed_base_url

    @functools.cached_property
    def _fixed_base_url(self) -> str:
        return self._checked(self.base_url)

    @property
    def http(self) -> "httpx.AsyncClient":
        """The client for the running call. In a `def` tool it is a blocking `httpx.Client`."""
        client_of = current_clients.get(None)
        if client_of is None:
            raise ConfigurationError(f"{self.name}.http works only inside a tool that a worker is running.")
        return cast("httpx.AsyncClient", client_of(self))

    @property
    def sync_http(self) -> "httpx.Client":
        """`http`, typed for `def` tools."""
        return cast("httpx.Client", self.http)

    def openapi(
        self,
        spec: str | Path | Mapping[str, Any],
        *,
        include: Sequence[str] | None = None,
        fixed: "Fixed | None" = None,
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[ToolOptions],
    ) -> "OpenAPITools":
        """Declare a tool for each operation whose id or tag is in `include`.

        `fixed` maps a parameter to a key of the run's context, or to a function of the call, and hides it
        from the model. `options` apply to every tool, and `overrides` to the operations that it names.
        """
        from toolq.declare.openapi.tools import import_tools  # most apps never need it

        return import_tools(self, spec, include, fixed or {}, overrides or {}, options)

    async def pause(self, *, tenant: str | None = None) -> None:
        """Start no more of this service's calls, on any worker, until `resume`. Running calls finish."""
        await self._set_paused(tenant, True)

    async def resume(self, *, tenant: str | None = None) -> None:
        """Undo `pause`. It also closes the breaker and ends a wait for `Retry-After`."""
        await self._set_paused(tenant, False)

    async def _set_paused(self, tenant: str | None, paused: bool) -> None:
        if tenant is not None and not self.limit.rule.per_tenant:
            raise ConfigurationError(f'Service {self.name!r} needs per="tenant" to be paused for one tenant.')
        label = None if tenant is None else check_label("tenant", tenant)
        await self._client.store().set_paused(self.limit.name, label, paused)
