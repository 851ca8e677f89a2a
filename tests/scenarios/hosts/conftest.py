"""Private servers for the scenarios about reaching hosts."""
import contextlib
import shutil

import pytest

from cluster import CLIENTS, SERVERS, Cluster, find_slurm
from harness import linux
from servers import find_server
from sshd import Sshd


@contextlib.contextmanager
def _sshd_starter(lab):
    if not find_server("sshd") or not shutil.which("ssh"):
        pytest.skip("OpenSSH is neither installed nor unpacked")
    with contextlib.ExitStack() as stack:
        def start(**options):
            server = Sshd(lab.new_folder("sshd-"), **options)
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
