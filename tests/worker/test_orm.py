import pytest

from tests.support.scripts import run_pytest

pytestmark = pytest.mark.slow


def test_the_django_orm_works_everywhere_without_leaked_shared_or_stale_connections():
    assert "7 passed" in run_pytest("tests/worker/orm_cases.py")
