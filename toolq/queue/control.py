"""For Celery's command line: `celery -A toolq.queue.control inspect ping` asks toolq's processes."""

from toolq.queue.celery_app import PrivateCelery
from toolq.queue.transport import open_connection
from toolq.settings import read_settings
from toolq.store.address import parse_address

app = PrivateCelery(lambda: open_connection(parse_address(read_settings().redis_url), timeout=5))
