"""The functions that an app has toolq call."""

import inspect
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, field
from typing import Any

from toolq.errors import ConfigurationError
from toolq.tools.call import Call


@dataclass
class Hooks:
    durable: dict[str, list[Callable[[Any], Any]]] = field(
        default_factory=lambda: {"on_end": [], "on_attention": []}
    )
    on_start: list[Callable[[], Any]] = field(default_factory=list)
    on_stop: list[Callable[[], Any]] = field(default_factory=list)
    around: list[Callable[[Call], AbstractContextManager[Any]]] = field(default_factory=list)
    around_async: list[Callable[[Call], AbstractAsyncContextManager[Any]]] = field(default_factory=list)

    def add_around(self, function: Callable[[Call], Any]) -> None:
        inner = inspect.unwrap(function)  # it may be a @contextmanager already
        if inspect.isasyncgenfunction(inner):
            self.around_async.append(asynccontextmanager(inner))
        elif inspect.isgeneratorfunction(inner):
            self.around.append(contextmanager(inner))
        else:
            raise ConfigurationError(
                "An around_call function must `yield` once, at the point where the tool runs."
            )
