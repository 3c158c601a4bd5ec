"""Fleet-wide limits as they are declared on a service, a tool or a model."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from toolq.core.checks import check_choice, check_positive, check_type
from toolq.core.status import Rule
from toolq.errors import ConfigurationError

Per = Literal["tenant"] | None

_RATE = re.compile(r"\s*([1-9]\d*)\s*/\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*", re.IGNORECASE)
_UNIT_MS = {
    "ms": 1,
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}


@dataclass(frozen=True, slots=True, eq=False)
class Limit:
    name: str  # service:NAME, tool:NAME or model:NAME
    rule: Rule

    @property
    def has_rate(self) -> bool:
        return self.rule.rate is not None

    @classmethod
    def declare(
        cls, name: str, rate: str | None, concurrency: int | None, per: Per, *, breaker: bool = False
    ) -> Self:
        check_positive(f"The concurrency of {name}", concurrency, int)
        check_type(f"breaker of {name}", breaker, bool)
        if per is not None:
            check_choice(f"`per` of {name}", per, ["tenant"])
        rule = Rule(concurrency=concurrency, per_tenant=per == "tenant", breaker=breaker)
        if rate is not None:
            match = _RATE.fullmatch(rate) if isinstance(rate, str) else None
            window = round(float(match[2] or 1) * _UNIT_MS.get(match[3].lower(), 0)) if match else 0
            if not (match and window):
                raise ConfigurationError(
                    f'The rate of {name} must look like "10/s", "600/min" or "5/10s", not {rate!r}.'
                )
            rule.rate, rule.window = int(match[1]), window
        return cls(name, rule)
