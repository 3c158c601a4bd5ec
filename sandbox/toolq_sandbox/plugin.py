"""The pytest plugin. It is loaded by every pytest run where toolq is installed, so it imports little."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolq import App
    from toolq_sandbox.testing import Sandbox


@pytest.fixture
def toolq() -> Iterator[Callable[..., "Sandbox"]]:
    """`toolq(app, *script, **settings)` runs the app for this test, on an empty Redis and a scripted model.

    The test fails if its script raises, or if the model gets a request that its vendor would refuse.
    """
    from toolq_sandbox.testing import Sandbox

    sandboxes: list[Sandbox] = []
    with contextlib.ExitStack() as exits:

        def start(app: "App", *script: Any, **settings: Any) -> Sandbox:
            sandboxes.append(exits.enter_context(Sandbox(app, *script, **settings)))
            return sandboxes[-1]

        yield start
    if violations := [each for sandbox in sandboxes for each in sandbox.model.violations]:
        pytest.fail("\n".join(violations), pytrace=False)
