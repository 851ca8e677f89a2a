"""A client or a test that asks too much of a runner, beside others that must not notice."""
import contextlib
import hashlib
import os
import re
import resource
import signal
import socket
import struct
import time
import uuid
from pathlib import Path

import pytest
from stated import stated
from wire_format import field, ledger_of

from harness import (AGENT, SANITIZED, Device, find_processes, program, read_events, wait_until,
                     write)
from harness.processes import PATIENCE_S, read_until

GREETING, PING, PONG, CLOSE, TREE, FORGET, START = 2, 3, 4, 7, 16, 17, 32
LISTING, LAB_REQUEST, OFFER, CONTENT, PACKED = 20, 49, 66, 131, 134


def frame(kind, payload=b"", session=0, id=0):
    return struct.pack("!3I", kind << 24 | len(payload), session, id) + payload


# Protocol 1, and ten minutes of silence.
GREET = frame(GREETING, b"\x08\1\x10\xc0\xcf\x24")


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def cap(agent):
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (2 ** 30, 2 ** 30))


# Or glibc reserves 64 MiB of that address space for each thread.
CAPPED = {"prepare": cap, "env": {"MALLOC_ARENA_MAX": "1"}}


@pytest.fixture(scope="module")
def runner(start_module_agent, lab):
    """An agent with a local socket, where a client needs no TLS."""
    door = lab.new_folder("door-")
    door.chmod(0o777)
    runner = start_module_agent(socket=door / "socket", **CAPPED)
    runner.door = str(door / "socket")
    return runner


@pytest.fixture
def connect(runner):
    with contextlib.ExitStack() as stack:
        def make():
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(runner.door)
            return client
        yield make


def exchange(client, frames, answer):
    """Sends the frames, and reads until the answer has come."""
    client.settimeout(PATIENCE_S)
    if frames:
        client.sendall(frames)
    tail, answer = b"", answer if isinstance(answer, bytes) else answer.encode()
    while answer not in tail:
        data = client.recv(2 ** 16)
        assert data, f"the agent hung up after {tail[-300:]}"
        tail = tail[-len(answer):] + data


# The page's row, and the frame that makes one more.
COUNTED = {
    "sessions": ("Sessions", lambda number: frame(FORGET, session=number)),
    "trees": ("Trees", lambda number: frame(TREE, b"\x30\1", id=number)),  # Tree.more
    "jobs": ("Jobs of a session", lambda number: frame(START, b"\xb0\1\1", id=number)),  # a probe
}


@pytest.mark.parametrize("things", COUNTED)
def test_a_client_that_wants_too_many_is_told_so(runner, connect, rrun, things):
    row, one_more = COUNTED[things]
    most, client = stated(row), connect()
    client.sendall(GREET)
    exchange(client, b"".join(map(one_more, range(1, most + 1))) + frame(PING), frame(PONG))
    exchange(client, one_more(most + 1), f"at most {most} {things}")
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"


@pytest.mark.parametrize("sent, answer", [
    (struct.pack("!3I", TREE << 24 | 2 ** 23 + 1, 0, 0), "over the limit of 8388608"),
    (frame(TREE, b"\x0a\0" * 2 ** 21), "malformed or too large"),  # empty entries
], ids=["packed", "unpacked"])
def test_a_message_that_is_too_large_is_refused(runner, connect, rrun, sent, answer):
    exchange(connect(), GREET + sent, answer)
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
def test_a_users_connections_share_one_cap_on_memory(runner, connect, rrun):
    """The agent has 1 GiB, so a user has 256 MiB. Each probe holds a little over 4 MiB."""
    def probes(count):
        start = b"\xb0\1\1\x22\x80\x80\x80\2" + b"x" * 2 ** 22  # probe, and one of arguments
        return b"".join(frame(START, start, id=number + 1) for number in range(count))
    first, second, third = connect(), connect(), connect()
    exchange(first, GREET + probes(60) + frame(PING), frame(PONG))
    with contextlib.suppress(ConnectionError):
        second.sendall(GREET + probes(5))
    exchange(second, b"", "may take at most 256 MiB")
    exchange(first, frame(PING), frame(PONG))
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"
    exchange(first, frame(CLOSE) + frame(PING), frame(PONG))
    exchange(third, GREET + probes(60) + frame(PING), frame(PONG))


def pings(client):
    """Whether the agent still serves the connection."""
    with contextlib.suppress(AssertionError, ConnectionError):
        return exchange(client, frame(PING), frame(PONG)) is None
    return False


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
def test_frames_that_never_end_share_one_cap(runner, connect, rrun):
    """The agent has 1 GiB, so a user's frames have 128 MiB."""
    modest, whole = connect(), frame(PING, bytes(7 * 2 ** 20))
    exchange(modest, GREET + frame(PING), frame(PONG))
    clients = [connect() for _ in range(20)]
    for client in clients:
        with contextlib.suppress(ConnectionError):
            client.sendall(GREET + whole[:-1])
    assert "frames in flight may take at most 128 MiB" in runner.log
    assert pings(modest) and rrun(runner, "--keep", 0, "echo", "in").out == "in\n"
    for client in clients:
        client.close()


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
def test_frames_that_have_ended_do_not_count(connect):
    clients = [connect() for _ in range(20)]
    for client in clients:
        exchange(client, GREET + frame(PING, bytes(7 * 2 ** 20)), frame(PONG))
    assert all(map(pings, clients))


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
def test_answers_that_nobody_reads_share_that_cap(start_agent, lab, rrun):
    """Each status has a quarter of a mebibyte, and no connection alone is past the cap."""
    door = lab.new_folder("door-")
    door.chmod(0o777)
    runner = start_agent(socket=door / "socket", devices=[Device("gpu0", features="a" * 2 ** 18)],
                         **CAPPED)
    with contextlib.ExitStack() as stack:
        modest, *deaf = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(9))
        for client in modest, *deaf:
            client.connect(str(door / "socket"))
            exchange(client, GREET + frame(PING), frame(PONG))
        for client in deaf:
            client.sendall(frame(LAB_REQUEST, field(1, 1), id=1) * 80)
        wait_until(lambda: "frames in flight may take at most 128 MiB" in runner.log, "the cap")
        assert pings(modest) and rrun(runner, "--keep", 0, "echo", "in").out == "in\n"


def tree_of(size, *digests, **place):
    """A tree with one folder, and a file in it for each digest."""
    return frame(TREE, field(1, field(1, b"/w") + field(2, 1) + field(3, 0o755)) + b"".join(
        field(1, field(1, b"/w/%d" % number) + field(3, 0o644) + field(5, size) + field(6, digest))
        for number, digest in enumerate(digests)), **place)


def stream(data, **place):
    return b"".join(frame(CONTENT, data[at:at + 2 ** 16], **place)
                    for at in range(0, len(data), 2 ** 16))


ZSTD_START = b"\x28\xb5\x2f\xfd\0\x38"  # a window of 128 KiB


def begin_files(client, session):
    """Less of each than is worth writing to disk."""
    digests = [os.urandom(32) for _ in range(100)]
    exchange(client, tree_of(200_000, *digests, session=session, id=1),
             struct.pack("!2I", session, len(digests)))  # the last Need's header
    for number in range(len(digests)):
        client.sendall(stream(bytes(2 ** 17 + 2), session=session, id=number + 1))


def begin_zstd(client, session):
    client.sendall(frame(PACKED, b"\1" + ZSTD_START + b"\x08\0\0a", session=session, id=1))


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
@pytest.mark.parametrize("begin, sessions", [(begin_files, 20), (begin_zstd, 8000)])
def test_uploads_that_never_end_count_among_a_users_memory(runner, connect, rrun, begin, sessions):
    client, before = connect(), len(runner.log)
    client.sendall(GREET)
    with contextlib.suppress(AssertionError, ConnectionError):
        for session in range(1, sessions):
            begin(client, session)
    assert not pings(client) and "uploads may take at most 256 MiB" in runner.log[before:]
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"


@pytest.mark.unsanitized("AddressSanitizer cannot run under a cap on address space")
def test_a_folders_listing_that_never_ends_counts_there_too(runner, connect, rrun, needs_fuse):
    """The agent keeps each child's whole path, so a deep folder fills the most."""
    folders = [b"/w" + b"/%0250d" % 0 * depth for depth in range(14)]
    tree = b"".join(field(1, field(1, path) + field(2, 1) + field(3, 0o755)) for path in folders)
    start = (field(2, 1) + field(3, b"/bin/cat") + field(4, b"cat") + field(4, b"wanted")
             + field(5, folders[-1]))
    client, before = connect(), len(runner.log)
    exchange(client, GREET + frame(TREE, tree + field(7, b"/w"), id=1) + frame(START, start, id=1),
             b"/wanted")  # the Lookup
    with contextlib.suppress(ConnectionError):
        for part in range(200):
            children = b"".join(field(2, field(1, b"%d-%d" % (part, n))) for n in range(1000))
            client.sendall(frame(LISTING, field(1, folders[-1]) + children + field(4, 1), id=1))
    assert not pings(client) and "may take at most 256 MiB" in runner.log[before:]
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"


def block(packed, plain):
    return struct.pack("!2I", len(packed), len(plain)) + packed + plain


def spans(*sizes):
    """A block that copies the base's start once for each size. Its zstd frame is empty."""
    return block(ZSTD_START + b"\1\0\0", struct.pack("!2I", len(sizes), 0)
                 + b"".join(struct.pack("!IQ", size, 0) for size in sizes))


def test_a_delta_past_its_limits_makes_the_runner_ask_for_the_whole_file(runner, connect):
    most_bytes, most_spans = stated("A block of a"), stated("Spans of a")
    base = os.urandom(2 * most_bytes)

    def has(content):
        return any((runner.state / "objects").glob(hashlib.sha256(content).hexdigest() + "*"))

    def begin(content):
        client = connect()
        exchange(client, GREET + tree_of(len(content), hashlib.sha256(content).digest(), id=1),
                 field(65, 1))  # Need.takes_offer
        return client

    def send_delta(content, delta):
        client, version = begin(content), field(1, hashlib.sha256(base).digest())
        exchange(client, frame(OFFER, field(1, version + field(2, len(base))), id=1), version)
        client.sendall(stream(delta, id=1) + frame(CONTENT, id=1))
        return client

    begin(base).sendall(stream(base, id=1) + frame(CONTENT, id=1))
    wait_until(lambda: has(base) and any(runner.state.glob("senders*/*")), "the base")
    many = [most_bytes // most_spans] * most_spans
    for sizes in [most_bytes], many:
        content = b"".join(base[:size] for size in sizes)
        send_delta(content, spans(*sizes))
        wait_until(lambda: has(content), "a delta at the limit")
    gigabytes = ZSTD_START + b"\2\0\x10\0" * 100_000 + b"\1\0\0"
    for sizes, delta in (([most_bytes, 1], None), ([0, 128, *many[2:], 0], None),
                         ([most_bytes, 2], block(gigabytes, b"")),
                         ([most_bytes, 3], struct.pack("!2I", 2 ** 32 - 1, 2 ** 32 - 1))):
        content = b"".join(base[:size] for size in sizes)
        exchange(send_delta(content, delta or spans(*sizes)), b"", struct.pack("!2I", 0, 2))
        assert not has(content)


def test_a_kernel_cache_takes_no_more_than_its_limit(runner, rrun):
    """The file has holes, which a copy would have to fill."""
    run = rrun(runner, "--jit-cache", "sh", "-c", "mkdir ~/.cache; truncate -s 1T ~/.cache/kernel")
    assert "kept none of its files" in run.err
    assert f"over {stated('Files of one kernel cache')} files" in run.err


def test_a_ledger_past_its_limits_is_named_and_kept(start_agent, rrun):
    runner, most = start_agent(**CAPPED), stated("Rows of a daemon's")
    path = runner.state / "ledger"

    def usage(content, size=None):
        runner.stop()
        os.chown(write(path, content), runner.uid, -1)
        os.truncate(path, size or len(content))
        return rrun("usage", runner.start(), "--keep", 0, "--since", "9999d")

    assert re.search(rf"(?m)^user0 +{most // 10} ", usage(ledger_of(most, time.time())).out)
    assert "ledger.broken" in usage(ledger_of(most + 1, time.time())).err
    assert f"larger than {stated('The ledger') >> 20} MiB" in usage(b"", 2 ** 40).err
    runner.stop()
    assert path.stat().st_size == 2 ** 40


def test_one_users_idle_connections_keep_no_other_user_out(runner, connect, rrun, request):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = min(stated("Connections of one user"), hard // 4)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard)))
    first_descriptors = len(os.listdir(f"/proc/{runner.pid}/fd"))
    clients = []
    for _ in range(most):
        clients.append(connect())
        exchange(clients[-1], GREET + frame(PING), frame(PONG))
    exchange(connect(), b"", f"at most {most} connections")
    assert rrun(runner, "--keep", 0, "echo", "in").out == "in\n"
    for client in clients:
        client.close()
    wait_until(lambda: len(os.listdir(f"/proc/{runner.pid}/fd")) < first_descriptors + 50)


def test_a_config_with_too_many_devices_is_refused_at_the_first_too_many(rrun, tmp_path):
    most = stated("Devices")
    write(tmp_path / "agent.conf", "".join(f"[device gpu{n}]\n" for n in range(most + 1)))
    run = rrun.tool(AGENT, "stdio", "--config", "agent.conf", code=None)
    assert run.code != 0
    assert f"agent.conf:{most + 1}: a host can have at most {most} devices" in run.out + run.err


def test_sparse_files_cannot_multiply_what_comes_back(rrun, agent, tmp_path):
    """Holes take no scratch space. Each of these files alone would come back."""
    run = rrun(agent, "sh", "-c", "truncate -s 1M a; truncate -s 1G b")
    assert "holes" in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.scratch_in_memory
def test_a_suite_goes_on_beside_tests_that_fork_fill_and_flood(rrun, start_agent, lab, tmp_path):
    """All four share one connection, and the flood is read as fast as it comes."""
    folder = lab.new_folder("pipes-")
    pipes = {}
    for name in ("full", "go"):
        os.mkfifo(folder / name)
        os.chmod(folder / name, 0o666)
        pipes[name] = open(folder / name, "r+b", buffering=0)
    runner, marker = start_agent(slots=5, system=folder), f"doubling={uuid.uuid4().hex}"
    write(tmp_path / "tests.txt", f"""
        {program("attempt")} {marker}
        sh -c 'cat /dev/zero >/tmp/fill; echo filled >{folder}/full; exec sleep 600'
        sh -c 'head -c 64M /dev/zero; echo flooded >{folder}/full; exec cat /dev/zero'
        sh -c 'read word <{folder}/go && head -c 3M /dev/zero | cat >/tmp/own && echo $word'
        """)
    with pipes["full"], pipes["go"]:
        suite = rrun.start("test", runner, "--processes", 30, "--scratch", "4M",
                           "--log-limit", "1M", "--json", "events", "tests.txt")
        said = bytearray()
        for word in ("filled", "flooded"):
            read_until(pipes["full"].fileno(), word, said)
        wait_until(lambda: len(find_processes(marker, below=runner.pid)) >= 30, "the forks")
        pipes["go"].write(b"neighbour\n")
        [result] = wait_until(lambda: read_events(tmp_path / "events", "result"), "the neighbour")
    assert (result["status"], Path(result["stdout"]).read_text()) == ("pass", "neighbour\n")
    assert rrun(runner, "echo", "in").out == "in\n"
    assert SANITIZED or max(peak_bytes(runner), peak_bytes(suite)) < 32 * 2 ** 20
    suite.send_signal(signal.SIGTERM)
    suite.finish(125)
    logs = [each["stdout"] for each in read_events(tmp_path / "events", "result")]
    assert 2 ** 20 < max(map(os.path.getsize, filter(None, logs))) < 2 ** 20 + 100
    wait_until(lambda: not find_processes(marker), "the forks' end")
