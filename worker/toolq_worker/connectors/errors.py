"""What a service's client raises beside httpx's own errors."""

import httpx


class RequestFailed(httpx.RequestError):
    """The client itself gave up on a request. The message is a clause that the model may read.

    Whether anything was written is not this error's to say: `Exchanges.has_written` knows.
    """

    def __init__(self, why: str, *, is_passing: bool = False) -> None:
        super().__init__(why)
        self.is_passing = is_passing


class ResponseTooLarge(RequestFailed):
    pass
