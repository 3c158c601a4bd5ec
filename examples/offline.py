"""Lets an example run with no key and no server. A deployment runs toolq's worker and orchestrator."""

from toolq import logs
from toolq_sandbox.testing import Sandbox


def offline(app, *script):
    """A context in which the app runs in this process, and its model gives the replies in `script`."""
    logs.configure("error")
    return Sandbox(app, *script)
