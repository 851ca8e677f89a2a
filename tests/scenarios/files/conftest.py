import pytest


@pytest.fixture(scope="module")
def plain_agent(start_module_agent):
    """An agent with no files on demand, whose tests get only what is sent up front."""
    return start_module_agent(fuse=False, ptrace=False)
