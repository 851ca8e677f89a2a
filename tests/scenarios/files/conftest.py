import os

import pytest


@pytest.fixture(scope="module")
def plain_agent(start_module_agent):
    """An agent with no FUSE, whose tests get only what is sent up front."""
    return start_module_agent(fuse=False)


@pytest.fixture
def needs_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")


@pytest.fixture
def outside(tmp_path_factory):
    """A folder that is in no root."""
    return tmp_path_factory.mktemp("outside")
