import os

import pytest
from standins import LOADS

from harness import build


@pytest.fixture(autouse=True)
def needs_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")


@pytest.fixture
def outside(tmp_path_factory):
    """A folder that is in no root."""
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def loads(tmp_path):
    return build.compile_c(LOADS, tmp_path / "loads")
