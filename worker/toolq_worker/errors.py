"""What a service's client raises beside httpx's own errors."""

import httpx

from toolq import Retry, ToolError

_UNSENT = "toolq_unsent"


def note_unsent(error: Exception, part: str) -> None:
    """For an error that kept a request from being sent. It keeps its type, which the tool may catch."""
    setattr(error, _UNSENT, f"a request was not sent, since {part} raised {type(error).__name__}")


def why_unsent(error: object) -> str | None:
    return getattr(error, _UNSENT, None)


class RequestFailed(httpx.RequestError):
    """The client itself gave up on a request. The message is a clause that the model may read.

    Whether anything was written is not this error's to say: the attempt's `Effects` know.
    """

    def __init__(self, why: str, *, is_passing: bool = False) -> None:
        super().__init__(why)
        self.is_passing = is_passing


class ResponseTooLarge(RequestFailed):
    pass


class StartOver(Retry):
    """The client gives up an attempt that may be repeated, so that it waits in Redis and not in a slot."""


class ServerFault(Exception):
    """A server failed, and may have acted. The message is its own, redacted, and is for the operator."""


class Postponed(BaseException):
    """Ends an attempt that must wait for a limit, and has done nothing yet. No handler should see it."""


class ReportedFailure(ToolError):
    """A server's own report of an error. Nobody has promised that it did nothing before that."""
