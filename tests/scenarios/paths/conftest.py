"""Runners without FUSE, on which rrun follows a test's paths instead."""
import pytest

from harness import linux

CREATE_RULESET, ASK_VERSION = 444, 1


def _start(start_module_agent, way):
    """Its `options` choose it and its level."""
    if way == "root" and not linux.IS_ROOT:
        pytest.skip("needs root")
    level = "landlock" if way == "root" else way
    if level == "landlock":
        try:
            linux.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
        except OSError:
            pytest.skip("this kernel has no Landlock")
    agent = start_module_agent(fuse=False, root=way == "root", allow="landlock, no-namespaces")
    agent.options = [agent, f"--sandbox={level}"]
    return agent


@pytest.fixture(scope="module", params=["full", "no-namespaces", "landlock", "root"])
def runner(request, start_module_agent):
    return _start(start_module_agent, request.param)


@pytest.fixture(scope="module")
def mountless(start_module_agent):
    return _start(start_module_agent, "landlock")
