"""A Django app whose tools use the ORM. From examples/, try it with no key: `python -m django_shop`."""
