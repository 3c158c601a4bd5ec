"""A scripted model behind real HTTP, which speaks all three APIs and is as strict as their vendors.

It shares no code with `toolq.providers`, so that each is a check on the other.
"""

from toolq_sandbox.model.replies import HttpError, Reply, ScriptedCall, Turn, Usage, call, say
from toolq_sandbox.model.request import Request, Result
from toolq_sandbox.model.server import ScriptedModel

__all__ = [
    "HttpError",
    "Reply",
    "Request",
    "Result",
    "ScriptedCall",
    "ScriptedModel",
    "Turn",
    "Usage",
    "call",
    "say",
]
