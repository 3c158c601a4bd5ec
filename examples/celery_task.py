"""An ordinary Celery task that starts a run. Its worker is `celery -A celery_task worker`."""

import os

from celery import Celery
from offline import offline
from quickstart import app, support

from toolq import RunRecord, Unavailable, blocking
from toolq_sandbox.model import call

celery = Celery("shop", broker=os.environ.get("TOOLQ_REDIS_URL", "memory://"))


@celery.task(acks_late=True, autoretry_for=[Unavailable], retry_backoff=True)
def triage_email(message_id: str, body: str) -> str:
    # With the email's id as the run's, a task that is delivered twice starts one run.
    return blocking(support.start(body, id=f"email-{message_id}")).id


@app.on_end
def reply(run: RunRecord) -> None:
    print(f"Reply to {run.id}: {run.text}")


if __name__ == "__main__":
    with offline(app, call("get_order", order_id="ORD-1042"), "It is out for delivery.") as sandbox:
        for _ in range(2):
            triage_email.apply(["881", "Where is ORD-1042?"], throw=True)  # here and now; `.delay` queues it
        sandbox.settle()
