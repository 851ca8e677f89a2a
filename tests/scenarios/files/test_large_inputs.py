"""Files that take long to hash, list, read or write, which other threads do for the controller."""
import contextlib
import os
import signal
from pathlib import Path

import pytest
from file_tools import fill

from harness import wait_until, write


@pytest.fixture
def vast(rrun):
    """A file that no test lives to see hashed."""
    path = rrun.cwd / "vast"
    with path.open("wb") as file:
        file.truncate(1 << 40)
    yield path
    path.unlink()


def has_open(call, path):
    for fd in Path(f"/proc/{call.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if fd.readlink() == path:
                return True
    return False


def test_a_signal_ends_a_call_that_is_hashing(rrun, agent, vast):
    call = rrun.start(agent, "true", "vast")
    wait_until(lambda: has_open(call, vast), "the hashing to begin")
    call.send_signal(signal.SIGTERM)
    call.finish(-signal.SIGTERM)


def test_other_tests_run_while_one_input_is_hashed(rrun, agent, vast):
    write(rrun.cwd / "new", "not hashed yet\n")
    write(rrun.cwd / "tests.txt", "true vast\ncp new copy\n")
    call = rrun.start("test", agent, "tests.txt")
    wait_until(lambda: any(rrun.home.rglob("copy")), "the other test's file")
    wait_until(lambda: has_open(call, vast), "the hashing to go on")
    call.send_signal(signal.SIGINT)
    assert call.finish(None).code != 0


def test_a_large_folder_is_listed_whole(rrun, agent, needs_fuse):
    names = sorted(str(number) for number in range(2500))
    fill(rrun.cwd / "many", dict.fromkeys(names, ""))
    for _ in ("on demand", "remembered"):
        assert sorted(rrun(agent, "sh", "-c", "ls many").out.split()) == names


@pytest.mark.parametrize("options", [[], ["--send=in"]], ids=["on demand", "sent"])
def test_files_of_every_size_go_and_come_back(rrun, agent, needs_fuse, options):
    sizes = [*range(100), *((1 << bits) + off for bits in (16, 19, 20, 23) for off in (-1, 0, 1))]
    files = {str(size): os.urandom(size) for size in sizes}
    fill(rrun.cwd / "in", files)
    rrun(agent, *options, "sh", "-c", "cp -r in out")
    returned = {path.name: path.read_bytes() for path in (rrun.cwd / "out").iterdir()}
    assert [name for name in files if returned.get(name) != files[name]] == []
