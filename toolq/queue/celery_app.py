"""toolq's own Celery app. It is never the current app, and reads none of Celery's variables."""

from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader
from kombu import Connection


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE names the application's settings."""

    def import_default_modules(self) -> list[Any]:
        """Its signal would make the application's Celery import its tasks and run Django's checks."""
        return []


class PrivateCelery(Celery):  # type: ignore[misc]
    def __init__(self, connect: Callable[[], Connection]) -> None:
        super().__init__("toolq", set_as_current=False, fixups=[], loader=_Loader, backend="disabled")
        self._connect = connect
        self.conf.update(
            accept_content=["json"],
            control_exchange="toolq",  # another Celery app's broadcasts, a shutdown say, pass us by
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,  # or Celery exits on a demoted or full server
            worker_cancel_long_running_tasks_on_connection_loss=True,
            worker_prefetch_multiplier=0,  # the intake counts slots, since a reconnect resets prefetch
            worker_enable_prefetch_count_reduction=False,
        )

    def _connection(self, *args: Any, **options: Any) -> Connection:
        """Every connection comes through here, so CELERY_BROKER_URL cannot redirect one."""
        return self._connect()
