"""An error in the harness fails the run in the end, but does not stop it or lose its evidence."""

import asyncio
import contextlib
import traceback

errors: list[str] = []


@contextlib.contextmanager
def noting_errors():
    try:
        yield
    except Exception as error:
        errors.append(repr(error)[:300])
        if len(errors) <= 20:
            traceback.print_exc()


class Forgiving(asyncio.TaskGroup):
    """A task that fails leaves the others running."""

    def create_task(self, coroutine):
        return super().create_task(forgiven(coroutine))


async def forgiven(coroutine):
    with noting_errors():
        return await coroutine
