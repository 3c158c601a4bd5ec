"""Delivery: Celery brings messages to a process, which runs each job under a lease."""
