"""Carries the application's current Celery app to the threads that run its tools."""

from collections.abc import Callable

from celery import _state


def current_app_carrier() -> Callable[[], None]:
    """A function that makes this thread's current app, if it has one, that of the thread which calls it.

    Celery keeps it per thread, so elsewhere a `@shared_task` would go to an app with no broker or routes.
    """
    theirs = _state._tls.current_app  # the public getter would create a default app
    return theirs.set_current if theirs else lambda: None
