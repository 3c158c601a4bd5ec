import pytest

from tests.support.rig import Rig


@pytest.fixture
def rig(app, configure, model, tmp_path, exits):
    configure(lease_seconds=1)
    return Rig(app, model, tmp_path, exits)
