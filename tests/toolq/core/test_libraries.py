"""A process does not start on a library that has lost an internal which toolq needs."""

import re
import sys
from asyncio import get_running_loop
from importlib.metadata import version

import aiohttp
import httpx
import pytest
from aiohttp.client_proto import ResponseHandler
from celery import Celery, _state
from celery.worker.consumer import Consumer
from kombu import Connection
from kombu.transport.redis import Channel

from tests.support.commands import Command
from toolq import ConfigurationError


def ignoring(name, kind, value=True):
    """The attribute can still be set, as if only its reader had gone."""
    return lambda patch: patch.setattr(kind, name, property(lambda _: value, lambda *_: None), raising=False)


def with_a_list(kind):
    original = kind.__init__

    def init(self, **options):
        original(self, **options)
        self._requests = []

    return init


def advice(library):
    return rf"with {library} {re.escape(version(library))} .*pip install .*'{library}<=\d"


@pytest.mark.parametrize(
    ("library", "change"),
    [
        ("aiohttp", ignoring("_factory", aiohttp.TCPConnector, lambda: ResponseHandler(get_running_loop()))),
        ("aiohttp", ignoring("_payload", ResponseHandler, None)),
        ("aiohttp", lambda patch: patch.delattr(ResponseHandler, "set_response_params")),
        ("httpx", lambda patch: patch.setattr(httpx.AsyncClient, "__init__", with_a_list(httpx.AsyncClient))),
        ("kombu", lambda patch: patch.delattr(Channel, "_brpop_start")),
        ("celery", lambda patch: patch.delattr(Consumer, "ensure_connected")),
        ("celery", lambda patch: patch.setattr(Celery, "connection_for_read", lambda _: Connection())),
        ("celery", lambda patch: patch.delattr(_state, "_tls")),
    ],
)
async def test_a_role_names_the_library_and_what_to_install(start, monkeypatch, library, change):
    with monkeypatch.context() as patch:
        change(patch)
        with pytest.raises(ConfigurationError, match=advice(library)):
            start()


LENIENT_PYDANTIC = """
import pydantic.type_adapter, pydantic_core
from toolq_console.cli import main

Validator = pydantic_core.SchemaValidator
pydantic_core.SchemaValidator = lambda *schema, _use_prebuilt=True: Validator(*schema)
main(["tools", "examples.quickstart:app"])
"""


async def test_a_pydantic_that_would_let_unknown_arguments_through_is_refused_on_import(tmp_path):
    with Command("-c", LENIENT_PYDANTIC, program=sys.executable, cwd=tmp_path) as command:
        assert await command.exit_code() != 0
        assert re.search(advice("pydantic"), command.err) and "accepts an unknown argument" in command.err
