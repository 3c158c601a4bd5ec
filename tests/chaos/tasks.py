"""An application's own Celery app, with one write. Its broker and its worker are never harmed."""

import os

from celery import Celery

from tests.chaos.ledger import note

BROKER = "CHAOS_BROKER"
celery = Celery("chaos", broker=os.environ.get(BROKER), backend=os.environ.get(BROKER))


@celery.task
def write_by_task(op: str) -> str:
    """A write."""
    note("write", op=op)
    return f"ok {op}"
