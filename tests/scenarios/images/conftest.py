import os

import pytest
from image_tools import make_root, make_tar


@pytest.fixture(autouse=True)
def needs_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")


@pytest.fixture
def outside(tmp_path_factory):
    """A folder that is in no root."""
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def root(outside):
    return make_root(outside / "root", {"etc/which": "image\n"})


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A layer with a shell and a few tools."""
    return make_tar(root=make_root(tmp_path_factory.mktemp("base")))
