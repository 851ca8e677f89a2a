"""The pytest plugin: fixtures, markers, and the checks that follow every scenario."""
import contextlib
import os
import shutil

import pytest

from . import build, linux, network, processes
from .agents import SYSTEM_PATH, Agent
from .controller import Rrun
from .lab import Lab


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and not linux.IS_ROOT:
        pytest.skip("needs root")
    for marker in item.iter_markers("needs"):
        for name in map(str, marker.args):
            if not (os.path.exists(name) if "/" in name else shutil.which(name, path=SYSTEM_PATH)):
                pytest.skip(f"{name} is not installed")
    if item.get_closest_marker("scratch_in_memory") and linux.VERSION < (6, 6):
        pytest.skip("before Linux 6.6, scratch space is on disk")
    if build.SANITIZED and (marker := item.get_closest_marker("unsanitized")):
        pytest.skip(f"not in a sanitized build: {marker.args[0]}")


def _check_aftermath(stubborn):
    if reports := build.take_sanitizer_reports():
        pytest.fail("\n".join(reports), pytrace=False)
    assert not stubborn, f"SIGTERM did not end {stubborn}"


@pytest.fixture(scope="session", autouse=True)
def lab():
    """The Lab. As the outermost fixture, it also keeps the run apart from the machine."""
    linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1)
    if linux.IS_ROOT:
        network.leave_machine_network()
    if linux.IS_ROOT and os.path.exists("/run/rrun"):  # where this machine's own daemon listens
        linux.enter_mount_namespace()
        linux.mount_tmpfs("/run")
    if build.SANITIZED:
        build.open_sanitizer_folder()
    with contextlib.closing(Lab()) as made:
        yield made
        stubborn = processes.end_children(lambda pid: True)
    _check_aftermath(stubborn)


@pytest.fixture(autouse=True)
def new_user(lab, tmp_path):
    """Makes an Rrun with a home of its own. Ends the keepers and agents that they leave."""
    earlier, users = set(processes.children(os.getpid())), []

    def make(cwd=tmp_path):
        users.append(Rrun(lab, cwd))
        return users[-1]

    yield make
    for user in users:
        user.close()
    # A shared agent may have been started on demand, in the middle of this scenario.
    spared = earlier | lab.agent_pids
    stubborn = processes.end_children(lambda pid: pid not in spared and processes.is_ours(pid))
    for user in users:
        user.remove_home()
    _check_aftermath(stubborn)


@pytest.fixture
def rrun(new_user):
    return new_user()


@contextlib.contextmanager
def _agent_starter(lab):
    with contextlib.ExitStack() as stack:
        def start(**options):
            needs_root = any(map(options.get, ("root", "groups", "network", "devices")))
            if needs_root and not linux.IS_ROOT:
                pytest.skip("needs root")
            agent = stack.enter_context(contextlib.closing(Agent(lab, **options)))
            stack.callback(lambda: print(f"log of {agent.url}:", *agent.log.splitlines()[-15:],
                                         sep="\n"))
            return agent.start()
        yield start


@pytest.fixture
def start_agent(lab):
    """Starts an Agent for this scenario alone."""
    with _agent_starter(lab) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_agent(lab):
    """Starts an Agent that lasts for the file's scenarios."""
    with _agent_starter(lab) as start:
        yield start


@pytest.fixture(scope="session")
def agent(lab):
    """An unprivileged agent with two slots and no device, shared by all scenarios."""
    with _agent_starter(lab) as start:
        yield start()


@pytest.fixture(scope="session")
def agents(lab, agent):
    """The shared agent, and one like it that is root's where the tests run as root."""
    with _agent_starter(lab) as start:
        yield [agent, start(root=linux.IS_ROOT)]


@pytest.fixture
def compile_c(tmp_path):
    """compile_c(source, name, *flags) gives the path of the program, in the working folder."""
    def compile(source, name="test", *flags, compiler="cc"):
        return build.compile_c(source, tmp_path / name, flags, compiler)
    return compile


@pytest.fixture
def needs_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")


@pytest.fixture
def outside(tmp_path_factory):
    """A folder that is in no root."""
    return tmp_path_factory.mktemp("outside")
