"""The entry point for `toolq worker django_shop.fleet:app` and `toolq orchestrator django_shop.fleet:app`."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "django_shop.settings")
django.setup()

from django_shop.agents import app  # noqa: E402  (models need Django to be set up)

__all__ = ["app"]
