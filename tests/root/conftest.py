import os

import pytest


@pytest.fixture(autouse=True)
def _needs_root():
    assert os.geteuid() == 0, "./dev test root must be run as root"
