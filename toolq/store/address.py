"""The Redis URL, parsed once. The store and Celery both connect from what is parsed here."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from toolq.errors import ConfigurationError

_FORMS = "redis://HOST:PORT/DB, rediss://…, unix:///PATH or sentinel://HOST:PORT,HOST:PORT/MASTER"
_TLS_OPTIONS = {"ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs"}
_OPTIONS = {"db", "username", "password", "sentinel_username", "sentinel_password"}


@dataclass(frozen=True)
class Address:
    label: str  # safe to show
    kind: str  # the name of redis-py's connection class
    parameters: dict[str, Any] = field(repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()
    master: str = ""
    sentinel_parameters: dict[str, Any] = field(default_factory=dict, repr=False)

    def resolve(self, timeout: float) -> dict[str, Any]:
        """The connection's parameters. Under Sentinel this blocks to ask which server is the master."""
        parameters = {**self.parameters, "protocol": 2, "socket_connect_timeout": timeout}
        if not self.sentinels:
            return parameters
        options = {**self.sentinel_parameters, "socket_timeout": timeout, "retry": Retry(NoBackoff(), 0)}
        sentinel: Any = redis.Sentinel(self.sentinels, sentinel_kwargs=options)
        try:
            host, port = sentinel.discover_master(self.master)
        except redis.RedisError:  # its message lists the clients, passwords included
            raise redis.ConnectionError(f"no sentinel names a master for {self.master!r}") from None
        finally:
            for client in sentinel.sentinels:
                client.close()
        return {**parameters, "host": host, "port": port}


def _host_and_port(text: str, default_port: int) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    return parts.hostname or "localhost", parts.port or default_port


def _parse(url: str) -> Address:
    parts = urlsplit(url.strip())
    scheme, options = parts.scheme.lower(), dict(parse_qsl(parts.query))
    uses_tls = scheme in ("rediss", "sentinels")
    if unknown := options.keys() - _OPTIONS - (_TLS_OPTIONS if uses_tls else set()):
        raise ConfigurationError(
            f"TOOLQ_REDIS_URL has an option that {scheme}:// does not take: {min(unknown)}."
        )
    hosts, path = parts.netloc.rpartition("@")[2], unquote(parts.path)
    tls: dict[str, Any] = {}
    if uses_tls:
        tls = {"ssl_cert_reqs": "required", **{k: v for k, v in options.items() if k in _TLS_OPTIONS}}
        tls["ssl_cert_reqs"] = tls["ssl_cert_reqs"].lower().removeprefix("cert_")
        tls["ssl_check_hostname"] = tls["ssl_cert_reqs"] != "none"
    common = {
        "username": unquote(parts.username or "") or options.get("username"),
        "password": unquote(parts.password or "") or options.get("password"),
        "db": int(options.get("db", 0)),
        **tls,
    }
    label, kind = f"{scheme}://{hosts}{path}", "SSLConnection" if uses_tls else "Connection"
    if scheme in ("unix", "redis+socket") and path:
        return Address(label, "UnixDomainSocketConnection", {**common, "path": path})
    if scheme in ("redis", "rediss"):
        host, port = _host_and_port(hosts, 6379)
        return Address(
            label, kind, {**common, "host": host, "port": port, "db": int(path[1:] or common["db"])}
        )
    master, _, db = path.strip("/").partition("/")
    if scheme in ("sentinel", "sentinels") and master:
        login = {"username": options.get("sentinel_username"), "password": options.get("sentinel_password")}
        sentinels = tuple(_host_and_port(host, 26379) for host in hosts.split(","))
        parameters = {**common, "db": int(db or common["db"])}
        return Address(label, kind, parameters, sentinels, master, {**login, **tls, "ssl": uses_tls})
    raise ValueError(scheme)


def parse_address(url: str) -> Address:
    try:
        return _parse(url)
    except ValueError:  # whose message might quote a password
        raise ConfigurationError(
            f"TOOLQ_REDIS_URL must look like {_FORMS}, with any special characters in a password percent-encoded."
        ) from None
