"""Stops a process at its start if a library no longer has an internal that toolq needs.

Each check stands beside the code that relies on the internal. Search for `relying_on` to find them all.
"""

import contextlib
from collections.abc import Iterator
from importlib.metadata import version

from toolq.errors import ConfigurationError

# The newest versions that the suite has passed on. Celery and kombu are released together.
_CELERY = "'celery<=5.7.0' 'kombu<=5.7.0'"
_KNOWN_TO_WORK = {
    "aiohttp": "'aiohttp<=3.14.5'",
    "celery": _CELERY,
    "httpx": "'httpx<=0.29.0'",
    "kombu": _CELERY,
    "pydantic": "'pydantic<=2.14.4'",
}


@contextlib.contextmanager
def relying_on(library: str, purpose: str) -> Iterator[None]:
    """Wraps a check, which raises anything if the library cannot serve that purpose."""
    try:
        yield
    except Exception as error:
        raise ConfigurationError(
            f"toolq cannot {purpose} with {library} {version(library)} ({error}): "
            f"upgrade toolq, or `pip install {_KNOWN_TO_WORK[library]}`."
        ) from error
