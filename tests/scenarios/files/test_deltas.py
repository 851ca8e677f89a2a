"""A large file that has changed travels as its difference from a version that the runner has."""
import fcntl
import hashlib
import os
import shlex
import struct
import sys
from pathlib import Path

import pytest

from harness import AGENT, linux, wait_until, write

pytestmark = pytest.mark.root

MIB = 1 << 20


@pytest.fixture(scope="module")
def runner(start_module_agent):
    return start_module_agent(network=True)


def send(user, runner, content, *options, on_demand=False, name="big"):
    """Has a test read the file. Gives which share of its size travelled."""
    write(user.cwd / name, content)
    before = runner.network.bytes_received()
    command = ["sh", "-c", f"sha256sum {name} # {os.urandom(4).hex()}"] if on_demand \
        else ["sha256sum", name]
    run = user(runner, "--keep=0", *options, *command)
    assert (run.out.split()[0], run.err) == (hashlib.sha256(content).hexdigest(), "")
    return (runner.network.bytes_received() - before) / len(content)


def edited(content):
    return content[:1000] + os.urandom(77) + content[1000:]


def copies(user):
    return sorted(user.home.glob(".cache/rrun/versions-1/*"))


def cached(runner, content):
    [path] = (runner.state / "objects").glob(hashlib.sha256(content).hexdigest() + "-*")
    return path


def spoil(path):
    """As a bad disk would: the size and the mtime stay."""
    info = path.stat()
    with open(path, "r+b") as file:
        file.seek(info.st_size // 2)
        file.write(os.urandom(16))
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))


@pytest.mark.parametrize("on_demand", [False, True])
def test_only_the_change_travels(rrun, runner, on_demand, request):
    if on_demand:
        request.getfixturevalue("needs_fuse")
    content = os.urandom(3 * MIB)
    assert send(rrun, runner, content, on_demand=on_demand) > 1
    for change in (edited, lambda old: old[MIB:] + old[:MIB], lambda old: old[5000:-MIB],
                   lambda old: old * 6):
        content = change(content)
        assert send(rrun, runner, content, on_demand=on_demand) < 0.02
    assert len(copies(rrun)) == 4
    assert send(rrun, runner, os.urandom(2 * MIB), on_demand=on_demand) < 1.1


def test_addresses_that_have_all_moved_cost_little(rrun, runner):
    rows = [(os.urandom(28), n * 4099) for n in range(MIB // 20)]
    old, new = (b"".join(code + struct.pack("<I", address + shift) for code, address in rows)
                for shift in (0, 48))
    send(rrun, runner, old)
    assert send(rrun, runner, bytes(48) + new) < 0.05


def test_each_runner_gets_the_change_from_the_version_that_it_has(rrun, runner, start_agent):
    other, content = start_agent(network=True), os.urandom(2 * MIB)
    send(rrun, runner, content)
    for _ in range(2):
        content = edited(content)
        send(rrun, other, content)
    assert send(rrun, runner, edited(content)) < 0.02


@pytest.mark.parametrize("mishap", [os.unlink, spoil, lambda path: os.truncate(path, MIB)],
                         ids=["gone", "spoilt", "cut"])
@pytest.mark.parametrize("side", ["here", "there"])
def test_without_a_good_base_the_whole_file_is_sent(rrun, runner, side, mishap):
    content = os.urandom(2 * MIB)
    send(rrun, runner, content)
    mishap(copies(rrun)[0] if side == "here" else cached(runner, content))
    content = edited(content)
    assert send(rrun, runner, content) > 1
    assert send(rrun, runner, edited(content)) < 0.02


def test_another_users_file_is_no_base(rrun, runner, lab):
    content = os.urandom(2 * MIB)
    send(rrun, runner, content)
    assert send(rrun, runner, edited(content), "--identity", lab.user("bob")) > 1
    assert send(rrun, runner, edited(content)) < 0.02


def test_the_copies_keep_to_their_limit(rrun, runner):
    def kept():
        return sorted(path.read_bytes() for path in copies(rrun))

    a, b, c = (os.urandom(MIB) for _ in range(3))
    send(rrun, runner, edited(a), "--delta-cache=0")
    send(rrun, runner, os.urandom(3 * MIB), "--delta-cache=2.5M")
    assert kept() == []
    for name, content in zip("abc", (a, b, c)):
        send(rrun, runner, content, "--delta-cache=2.5M", name=name)
    assert kept() == sorted([a, b])
    a = edited(a)
    assert send(rrun, runner, a, "--delta-cache=2.5M", name="a") < 0.05
    assert kept() == sorted([a, b])

    [unused] = (path for path in copies(rrun) if path.read_bytes() == b)
    os.utime(unused, (0, unused.stat().st_mtime - 7200))
    write(unused.with_suffix(".part"), "left by a killed call")
    c = edited(c)
    send(rrun, runner, c, "--delta-cache=2.5M", name="c")
    assert kept() == sorted([a, c])
    assert {path.stat().st_mode & 0o777 for path in copies(rrun)} == {0o600}


def test_a_store_that_cannot_be_used_only_costs_the_copy(rrun, runner):
    with open(write(rrun.home / ".cache/rrun/versions-1.lock")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        send(rrun, runner, os.urandom(MIB))
    assert copies(rrun) == []
    (rrun.home / ".cache/rrun/versions-1").rmdir()
    write(rrun.home / ".cache/rrun/versions-1", "not a folder")
    send(rrun, runner, os.urandom(MIB))


def test_a_full_disk_here_only_costs_the_copy(rrun, runner):
    folder = rrun.home / ".cache/rrun/versions-1"
    folder.mkdir(parents=True)
    linux.mount_tmpfs(folder, "size=8m")
    try:
        content = os.urandom(MIB)
        send(rrun, runner, content)
        with open(folder / ".filler", "wb", buffering=0) as filler:
            filler.write(bytes(8 * MIB))
            os.unlink(filler.name)
            assert send(rrun, runner, edited(content)) < 0.05
        assert copies(rrun) == []
    finally:
        linux.call("umount2", bytes(folder), 0)


def far_host(lab):
    """The option for a host that takes 2 MiB in 50 ms."""
    folder = lab.new_folder("far-")
    return "-Hexec:" + shlex.join(map(str, [
        sys.executable, "-B", Path(__file__).with_name("far_link.py"), 50, folder / "frames",
        AGENT, "stdio", "--state", folder / "state"]))


def test_a_slow_link_earns_a_large_file_its_copy(rrun, lab):
    write(rrun.cwd / "big", os.urandom(8 * MIB))
    rrun(far_host(lab), "--send=big", "true")
    assert [path.read_bytes() for path in copies(rrun)] == [(rrun.cwd / "big").read_bytes()]


@pytest.mark.parametrize("has_base", [False, True])
def test_a_file_that_changes_on_its_way_never_arrives_or_is_kept_mixed(rrun, lab, has_base):
    host, big = far_host(lab), rrun.cwd / "big"
    if has_base:
        write(big, os.urandom(MIB))
        rrun(host, "--send=big", "true")
    old, new, before = os.urandom(8 * MIB), os.urandom(8 * MIB), copies(rrun)
    write(big, old)
    call = rrun.start(host, "sha256sum", "big")
    wait_until(lambda: copies(rrun) != before, "the sending to begin")
    with open(big, "r+b") as file:
        file.write(new)
    run = call.finish(None)
    if run.code == 0:
        assert run.out.split()[0] in [hashlib.sha256(each).hexdigest() for each in (old, new)]
    else:
        assert run.code == 125 and "changed" in run.err, run
    for path in copies(rrun):
        assert path.name.endswith(hashlib.sha256(path.read_bytes()).hexdigest())


def test_calls_at_once_share_the_copies(rrun, runner, start_agent):
    runners, content = [runner, start_agent(network=True)], os.urandom(3 * MIB)
    for _ in range(3):
        write(rrun.cwd / "big", content := edited(content))
        before = sum(each.network.bytes_received() for each in runners)
        calls = [rrun.start(each, "sha256sum", "big") for each in runners * 3]
        assert {call.finish(0).out for call in calls} == {
            f"{hashlib.sha256(content).hexdigest()}  big\n"}
    assert sum(each.network.bytes_received() for each in runners) - before < MIB / 2
    assert [path.suffix for path in copies(rrun)] == [""] * 3


def test_a_runner_forgets_the_senders_of_what_it_evicts(rrun, start_agent):
    small = start_agent(network=True, cache_size="1M")
    send(rrun, small, os.urandom(2 * MIB))
    wait_until(lambda: not any((small.state / "senders-1").iterdir()), "the eviction")


def test_a_suite_sends_many_changed_files_at_once(rrun, runner, start_agent):
    other, contents = start_agent(network=True), [os.urandom(MIB) for _ in range(10)]
    for _ in range(2):
        contents = list(map(edited, contents))
        for number, content in enumerate(contents):
            write(rrun.cwd / f"data/{number}", content)
        write(rrun.cwd / "sums", rrun.tool("sh", "-c", "sha256sum data/*").out)
        write(rrun.cwd / "tests.txt", "sha256sum -c sums\n")
        before = [each.network.bytes_received() for each in (runner, other)]
        assert len(rrun.test(runner, other, "--each=host", "--send=data", "tests.txt").results) == 2
    for each, count in zip((runner, other), before):
        assert each.network.bytes_received() - count < MIB / 4
