import contextlib

import pytest

from tests.support.web import TOKENS, client_for, served
from toolq_console.web import create_app


@pytest.fixture
def web(app):
    return create_app(app, tokens=TOKENS, allowed_hosts=["ops.example.com"])


@pytest.fixture
async def url(web):
    async with served(web) as url:
        yield url


@pytest.fixture
async def client(url):
    """`client(role)` is an HTTP client with that role's token, or with none."""
    async with contextlib.AsyncExitStack() as clients:

        def client(role=None):
            made = client_for(url, role)
            clients.push_async_callback(made.aclose)
            return made

        yield client


@pytest.fixture
def admin(client):
    return client("admin")


@pytest.fixture
def refunds(app):
    """What the tool `refund`, which needs approval, has paid."""
    paid = []

    @app.tool(approval=True)
    async def refund(amount: int, note: str = "") -> str:
        """Pay it back."""
        paid.append(amount)
        return f"Refunded {amount}."

    return paid


@pytest.fixture
def charges(app):
    """The attempts of the tool `charge`, each of which ends unknown and holds its run."""
    attempts = []

    @app.tool(on_unknown="hold")
    async def charge(amount: int) -> str:
        """Take the money."""
        attempts.append(amount)
        raise ConnectionResetError

    return attempts
