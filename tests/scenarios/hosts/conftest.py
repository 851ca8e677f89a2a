"""Private servers for the scenarios about reaching hosts."""
import contextlib
import os
import shutil

import pytest

from cluster import CLIENTS, SERVERS, Cluster, find_slurm
from harness import linux
from servers import find_server, hide_opencl
from sshd import Sshd

QUICK_KEY_EXCHANGE = "KexAlgorithms curve25519-sha256"


@contextlib.contextmanager
def _sshd_starter(lab):
    if not find_server("sshd") or not shutil.which("ssh"):
        pytest.skip("OpenSSH is neither installed nor unpacked")
    with contextlib.ExitStack() as stack:
        def start(config="", prepare=lambda server: None, has_agent=False):
            """has_agent installs one, which saves the time of an upload."""
            folder = lab.new_folder("sshd-")
            if has_agent:
                os.link(lab.agent_program, folder / "rrun-agent")

            def configure(server):
                return f"{config(server) if callable(config) else config}\n{QUICK_KEY_EXCHANGE}"

            def prepare_all(server):
                hide_opencl()
                if has_agent:
                    linux.mount_tmpfs("/usr/local/bin")
                    linux.bind(folder / "rrun-agent", "/usr/local/bin/rrun-agent")
                prepare(server)

            server = Sshd(folder, configure, prepare=prepare_all)
            stack.callback(lambda: print(f"log of sshd:\n{server.log}"))
            return stack.enter_context(contextlib.closing(server))
        yield start


@pytest.fixture
def start_sshd(lab):
    with _sshd_starter(lab) as start:
        yield start


@pytest.fixture(scope="session")
def sshd(lab):
    """A server for all scenarios. They may authorize more keys, and change nothing else."""
    with _sshd_starter(lab) as start:
        yield start()


@pytest.fixture(params=["libssh2", "openssh"])
def client(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(lab):
    if not linux.IS_ROOT:
        pytest.skip("slurmd needs root")
    if not all(map(find_slurm, CLIENTS + SERVERS)):
        pytest.skip("Slurm is neither installed nor unpacked")
    with contextlib.closing(Cluster(lab.new_folder("slurm-"))) as made:
        made.start()
        yield made
