"""An application that has a Celery app already, on the Redis that toolq uses."""

import os

from celery import Celery, current_app, shared_task

from toolq import App, blocking

celery = Celery("shop")  # its broker comes from CELERY_BROKER_URL
celery.conf.update(task_default_queue="theirs", worker_prefetch_multiplier=3)

app = App(os.environ["TOOLQ_TEST_APP"])


@app.tool(effect="read")
def queue_a_task() -> str:
    """Uses the application's Celery from inside a toolq worker."""
    note.delay(f"from a tool, by {current_app.main} with {current_app.conf.worker_prefetch_multiplier}")
    return "queued"


agent = app.agent("agent", model="anthropic:scripted", tools=[queue_a_task])
blocking(app.runs())  # so that the prefork pool's parent has connections to inherit


@shared_task
def note(text):
    print(f"noted: {text}")


@celery.task
def ask(prompt):
    run = blocking(agent.start(prompt, id=prompt))
    print(f"answered: {blocking(run.result(timeout=60)).text}")
