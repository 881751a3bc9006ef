import pytest
from support.wavetap import Recorder


@pytest.fixture
def record(tmp_path):
    return Recorder(tmp_path)
