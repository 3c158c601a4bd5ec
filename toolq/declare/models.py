"""A model, as an app declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from toolq.auth import Auth, Secret
from toolq.core.checks import check_type
from toolq.core.prices import Price
from toolq.declare.limits import Limit
from toolq.declare.pricing import check_price
from toolq.declare.services import check_credentials, checked_base_url
from toolq.errors import ConfigurationError
from toolq.providers import CLOUDS, split_model

Api = Literal["anthropic", "openai", "openai-chat"]


@dataclass(eq=False, repr=False, kw_only=True)
class Model:
    """Made by `app.model`, or from the name that an agent is given."""

    name: str
    limit: Limit | None = None
    api: Api | None = None
    price: Price | str | None = None
    # These may hold credentials, so a run does not pin them: the orchestrator reads its own.
    base_url: Secret | None = None
    auth: "Auth | None" = None
    headers: Mapping[str, Secret] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_type("A model's name", self.name, str)
        for option in ("headers", "extra"):
            check_type(f"{option} of model {self.name!r}", getattr(self, option), Mapping)
        self.provider, self.vendor_name = split_model(self.name, self.api)
        self.prefix = self.name.partition(":")[0].strip()
        check_price(self)
        self.header_functions = {name: value for name, value in self.headers.items() if callable(value)}
        self.fixed_headers = {name: value for name, value in self.headers.items() if not callable(value)}
        check_credentials(f"model {self.name!r}", self.auth, self.fixed_headers)
        if not (self.base_url is None or callable(self.base_url)):
            self.checked_url(self.base_url)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def checked_url(self, base_url: object) -> str:
        return checked_base_url(f"model {self.name!r}", base_url)

    @property
    def has_own_access(self) -> bool:
        return self.base_url is not None or self.auth is not None

    @property
    def is_at_the_vendor(self) -> bool:
        """Whether a vendor's variables give its address and key."""
        return not self.has_own_access and self.prefix not in CLOUDS

    @property
    def is_usual(self) -> bool:
        """Whether every request to it goes the same way."""
        return self.is_at_the_vendor and not self.header_functions

    @property
    def has_additions(self) -> bool:
        """Whether its name alone would make other requests, or price them otherwise."""
        return bool(self.extra or self.headers or self.price)

    def pinned(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "api": self.api,
            "needs_code": self.has_own_access,
            "has_additions": self.has_additions,
        }


Models: TypeAlias = str | Model | Sequence[str | Model]


def models_of(agent: str, given: Models) -> list[Model]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(each, str | Model) for each in listed):
        raise ConfigurationError(
            f"The model of agent {agent!r} must be a name, something from app.model, or a list of those."
        )
    return [each if isinstance(each, Model) else Model(name=str(each)) for each in listed]
