import pytest
from image_tools import make_root, make_tar


@pytest.fixture(autouse=True)
def has_fuse(needs_fuse):
    """Every scenario here needs it."""


@pytest.fixture
def root(outside):
    return make_root(outside / "root", {"etc/which": "image\n"})


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A layer with a shell and a few tools."""
    return make_tar(root=make_root(tmp_path_factory.mktemp("base")))
