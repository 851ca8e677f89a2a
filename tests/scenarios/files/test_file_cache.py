"""The runner's cache and the caller's digests: verified, bounded, and never the test's fault."""
import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
import time

import pytest
from file_tools import is_cached, unique

from harness import linux, wait_until, write


def objects(agent):
    return [path for path in (agent.state / "objects").iterdir() if not path.is_symlink()]


def bytes_read_by(rrun, *arguments):
    """What one call of rrun read from files and sockets, taken just before it ends."""
    call = rrun.start(*arguments, stdin=subprocess.PIPE)
    call.expect("ready")
    with open(f"/proc/{call.pid}/io") as counters:
        count = int(counters.readline().split()[1])
    call.finish(0, b"\n")
    return count


def test_an_unchanged_file_is_neither_read_nor_sent_again(rrun, agent):
    size = 4 << 20
    write(rrun.cwd / "big", os.urandom(size))
    rrun(agent, "true")  # lets the file grow older than a tick of the clock
    command = [agent, "sh", "-c", "echo ready; read line", "big"]
    assert bytes_read_by(rrun, *command) > 2 * size
    assert bytes_read_by(rrun, *command) < size
    os.utime(rrun.cwd / "big")
    assert size < bytes_read_by(rrun, *command) < 2 * size


def test_a_touched_file_that_is_fetched_on_demand_is_not_sent_again(rrun, agent):
    content = os.urandom(4 << 20)
    write(rrun.cwd / "big", content)
    script = "cksum big && echo ready; read line"
    assert bytes_read_by(rrun, agent, "sh", "-c", script) > 2 * len(content)
    os.utime(rrun.cwd / "big", (1e9, 1e9))
    assert bytes_read_by(rrun, agent, "sh", "-c", script) < 2 * len(content)


def test_a_file_that_is_no_longer_in_memory_is_read_from_the_disk(rrun, start_agent):
    runner = start_agent()
    write(rrun.cwd / "big", os.urandom(4 << 20))
    expected = rrun.tool("cksum", "big").out
    for _ in range(2):
        assert rrun(runner, "sh", "-c", "cksum big").out == expected
        for path in objects(runner):
            with open(path) as cached:
                os.fsync(cached)
                os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def test_damaged_digests_cost_nothing_but_time(rrun, agent):
    text = unique()
    write(rrun.cwd / "data", text)
    rrun(agent, "true")
    rrun(agent, "cat", "data")
    with open(rrun.home / ".cache/rrun/digests-1", "r+b") as table:
        slots = table.read()
        assert any(slots)
        start = next(at for at in range(0, len(slots), 256) if slots[at:at + 8] != bytes(8))
        table.seek(start + 30)
        table.write(b"\xff\xfe")
    assert rrun(agent, "cat", "data").out == text


def test_a_damaged_or_evicted_object_is_sent_again(rrun, start_agent):
    runner, text = start_agent(), unique()
    write(rrun.cwd / "data", text)
    rrun(runner, "cat", "data")
    for harm in (lambda path: path.write_text(text.upper()), os.unlink):
        for path in objects(runner):
            harm(path)
        assert rrun(runner, "cat", "data").out == text


def test_objects_from_just_before_a_boot_are_not_trusted(rrun, start_agent):
    """A power cut can leave a new file with its size and mtime, but not its bytes."""
    runner, text = start_agent(), unique()
    write(rrun.cwd / "data", text)
    rrun(runner, "cat", "data")
    runner.stop()
    [path] = objects(runner)
    info = path.stat()
    path.write_bytes(bytes(info.st_size))
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    os.utime(runner.state / "objects-size", (1_000_000_000, 1_000_000_000))
    assert rrun(runner.start(), "cat", "data").out == text


def test_a_test_cannot_change_the_cache(rrun, agents):
    text = unique()
    write(rrun.cwd / "data", text)
    for runner in agents:
        rrun(runner, "--discard", "sh", "-c", "echo spoilt > $0; chmod 0 $0", "data")
        assert rrun(runner, "cat", "data").out == text


def test_the_cache_keeps_to_its_size(rrun, start_agent):
    runner = start_agent(cache_size="1M", records_size="0")
    for number in range(4):
        write(rrun.cwd / "data", os.urandom(1_500_000 if number == 1 else 400_000))
        rrun(runner, "cmp", "data", "./data")
    wait_until(lambda: sum(path.stat().st_size for path in objects(runner)) <= 1 << 20, "eviction")


def start_stalled_upload(rrun, runner, *command):
    """Gives a call whose large file is part of the way to the runner."""
    with open(rrun.cwd / "big", "wb") as big:
        big.write(unique().encode())
        big.truncate(48 << 20)
    write(rrun.cwd / "tests.txt", "test -s big\n")
    call = rrun.start(*command)

    def is_arriving():
        call.send_signal(signal.SIGSTOP)
        if any(path.is_file() for path in runner.state.glob("work/*/*")):
            return True
        call.send_signal(signal.SIGCONT)

    wait_until(is_arriving, "the upload")
    return call


def test_an_agent_restart_during_an_upload_is_no_failure(rrun, start_agent):
    runner = start_agent()
    call = start_stalled_upload(rrun, runner, "test", runner, "--keep=0", "tests.txt")
    runner.kill()
    runner.start()
    call.send_signal(signal.SIGCONT)
    call.finish(0)


def test_a_file_that_changes_during_its_upload_is_sent_afresh(rrun, start_agent):
    runner = start_agent()
    call = start_stalled_upload(rrun, runner, runner, "--keep=0", "tail", "-c3", "big")
    with open(rrun.cwd / "big", "r+b") as big:
        big.seek(-3, os.SEEK_END)
        big.write(b"new")
    call.send_signal(signal.SIGCONT)
    assert call.finish(0).out == "new"


@pytest.mark.root
def test_a_full_cache_disk_is_the_runners_fault(rrun, start_agent):
    def small_disk(agent):
        agent.state.mkdir(exist_ok=True)
        linux.mount_tmpfs(agent.state, f"size=2m,uid={agent.uid}")

    runner, content = start_agent(prepare=small_disk), os.urandom(4 << 20)
    write(rrun.cwd / "big", content)
    for command in (["wc", "big"], ["sh", "-c", "wc big || true"]):
        assert "No space left" in rrun(runner, *command, code=125).err
    assert not is_cached(runner, content)
    rrun(runner, "true")


def relay(listener, port, counts):
    """Carries one connection, the way to the runner at 4 MB/s and with little in its buffers."""
    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
    with near, far, contextlib.suppress(ConnectionError):
        while True:
            source = select.select([far, near], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (near if source is far else far).sendall(data)
            if source is near:
                counts.append(len(data))
                time.sleep(len(data) / 4e6)


def test_a_slow_link_carries_files_compressed(rrun, agent, lab):
    content = unique().encode() + b"".join(b"line %d\n" % (n % 5000) for n in range(3_000_000))
    write(rrun.cwd / "big", content)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        counts = []
        threading.Thread(target=relay, args=(listener, agent.port, counts), daemon=True).start()
        run = rrun("-H", f"tls://127.0.0.1:{listener.getsockname()[1]}", "--identity", lab.user(),
                   "--keep=0", "cksum", "big")
    assert run.out == rrun.tool("cksum", "big").out
    assert sum(counts) < len(content) / 3
