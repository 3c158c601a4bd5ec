"""A stand-in for a back-office API, served from its OpenAPI spec."""

from toolq_sandbox.mock.exchange import Reply, Request
from toolq_sandbox.mock.faults import FAULTS
from toolq_sandbox.mock.server import MockAPI

__all__ = ["FAULTS", "MockAPI", "Reply", "Request"]
