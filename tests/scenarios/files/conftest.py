import pytest


@pytest.fixture(scope="module")
def plain_agent(start_module_agent):
    """An agent with no FUSE, whose tests get only what is sent up front."""
    return start_module_agent(fuse=False)
