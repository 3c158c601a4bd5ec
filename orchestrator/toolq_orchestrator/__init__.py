"""Takes turn jobs: asks the model, stores its reply, and publishes the calls."""

from toolq_orchestrator.orchestrator import Orchestrator

__all__ = ["Orchestrator"]
