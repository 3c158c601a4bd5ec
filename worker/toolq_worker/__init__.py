"""Takes call and hook jobs: runs the user's code, and reports what came of it."""

from toolq_worker.worker import Worker

__all__ = ["Worker"]
