"""Runners without FUSE, on which rrun follows a test's paths instead."""
import functools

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


@pytest.fixture(scope="module")
def runner_for(start_module_agent):
    return functools.cache(functools.partial(_start, start_module_agent))


@pytest.fixture
def runner(request, runner_for):
    return runner_for(request.param)


@pytest.fixture
def mountless(runner_for):
    return runner_for("landlock")


def pytest_generate_tests(metafunc):
    """A scenario that takes `runner` runs in every way, unless it names some."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "runner" in metafunc.fixturenames and all(mark.args[0] != "runner" for mark in marks):
        metafunc.parametrize("runner", ["full", "no-namespaces", "landlock", "root"], indirect=True)
