"""The pytest plugin. It is loaded by every pytest run where toolq is installed, so it imports little."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolq import App
    from toolq_sandbox.testing import Sandbox


@pytest.fixture
def toolq() -> Iterator[Callable[..., "Sandbox"]]:
    """`toolq(app, *script, **settings)` runs the app for this test, on an empty Redis and a scripted model."""
    from toolq_sandbox.server import EmbeddedRedis
    from toolq_sandbox.testing import running

    with contextlib.ExitStack() as exits:
        directory = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="toolq-")))
        redis = exits.enter_context(EmbeddedRedis(directory))

        def start(app: "App", *script: Any, **settings: Any) -> "Sandbox":
            sandbox = exits.enter_context(running(app, redis.url, settings))
            sandbox.model.script(*script)
            return sandbox

        yield start
