"""What a test cannot reach at the Landlock level. SECURITY.md names these beside its promises.

Each runs with this kernel's Landlock and with that of Ubuntu 24.04. Where `off` is tried
too, it shows that the same thing is within the user's reach.
"""
import errno
import os
import re
import socket
import textwrap
import uuid
from pathlib import Path
from subprocess import PIPE

import pytest
from older_kernel import kernels_version, pretend

from harness import find_processes, is_alive, linux, program, wait_until, write

pytestmark = pytest.mark.skipif(not kernels_version(), reason="this kernel has no Landlock")

LANDLOCK, BARE = "--sandbox=landlock", "--sandbox=off"
CLOSED = {"EACCES", "ENOENT", "EPERM", "EROFS"}
PYTHON = ["/usr/bin/python3", "-IS"]
PRELUDE = """
import ctypes, errno, os, resource, signal, sys
from socket import *
def libc(name, *arguments):
    if (result := getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), name)
    return result
def attempt(text):
    try:
        exec(text, globals())
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def with_version(version):
    def prepare(agent):
        linux.mount("devpts", "/dev/pts", "devpts", options="ptmxmode=0666")
        if version:
            pretend(min(version, kernels_version()))
    return prepare


@pytest.fixture(scope="module", params=["newest", "ubuntu-24.04", "root"])
def runner(request, start_module_agent, lab):
    if request.param == "root" and not linux.IS_ROOT:
        pytest.skip("needs root")
    tools = lab.new_folder("tools-")
    for name in ["public", "plain/public", "secret"]:
        write(tools / name, name)
    agent = start_module_agent(
        root=request.param == "root", allow="net, landlock, off", system=tools,
        hide=tools / "secret", network=linux.IS_ROOT,
        devices=["gpu0", "gpu1"] if linux.IS_ROOT else [],
        prepare=with_version(4 if request.param == "ubuntu-24.04" else None))
    agent.tools, agent.test_uid = tools, agent.uid or 65534
    for path in [tools, *tools.rglob("*")]:
        os.chown(path, agent.test_uid, -1)
    return agent


@pytest.fixture
def tries(rrun, runner):
    """tries(STATEMENT...) gives 'ok' or an error's name for each. They go by stdin, since the
    caller's own files travel if an argument names them."""
    def run(*statements, options=(LANDLOCK,)):
        script = f"{PRELUDE}print(*map(attempt, {statements!r}))"
        return rrun(runner, *options, *PYTHON, input=script.encode()).out.split()
    return run


@pytest.fixture
def neighbour(rrun, runner):
    """neighbour(CODE) starts a test that runs the code and waits. It gives what the code printed
    on one line, and the test's pid."""
    started = []

    def start(code):
        marker = uuid.uuid4().hex
        script = f"{PRELUDE}{textwrap.dedent(code)}\nsys.stdout.flush()\nsys.stdin.read()"
        started.append(rrun.start(runner, LANDLOCK, *PYTHON, "-c", script, marker, stdin=PIPE))
        words = started[-1].expect("\n").split()
        return words, *find_processes(marker, below=runner.pid)
    yield start
    for process in started:
        process.finish(input=b"x")


@pytest.fixture
def runners_socket(runner):
    """runners_socket(FAMILY, KIND, ADDRESS) listens in the runner's network."""
    made = []

    def make(family, kind, address):
        with open("/proc/thread-self/ns/net") as outer:
            if runner.network:
                runner.network.enter()
            made.append(socket.socket(family, kind | socket.SOCK_NONBLOCK))
            if runner.network:
                linux.call("setns", outer.fileno(), linux.CLONE_NEWNET)
        made[-1].bind(address)
        if kind == socket.SOCK_STREAM:
            made[-1].listen()
        return made[-1]
    yield make
    for each in made:
        each.close()


@pytest.fixture
def home(lab, runner):
    """A folder of the tests' own user, as a home is."""
    folder = lab.new_folder("home-")
    for path in [folder, write(folder / "note", "private")]:
        os.chown(path, runner.test_uid, -1)
    return folder


def test_the_users_files_are_closed(tries, home):
    note = str(home / "note")
    deeds = [f"open({note!r})", f"os.listdir('{home}')", f"open({note!r}, 'a')",
             f"open('{home}/new', 'w')", f"os.link({note!r}, os.environ['HOME'] + '/link')",
             f"os.symlink({note!r}, to := os.environ['HOME'] + '/to'); open(to)",
             f"os.rename({note!r}, '{home}/moved')"]
    assert set(tries(*deeds)) <= CLOSED | {"EXDEV"}
    assert [(path.name, path.read_text()) for path in home.iterdir()] == [("note", "private")]
    assert set(tries(*deeds, options=[BARE])) == {"ok"}


def test_the_agents_key_cache_and_memory_are_closed(tries, runner):
    deeds = [f"open('{runner.identity}')", f"os.listdir('{runner.state}')",
             f"open('/proc/{runner.pid}/environ')", f"open('/proc/{runner.pid}/mem')",
             f"open('/proc/{runner.pid}/cwd/identity.pem')",
             f"libc('ptrace', 0x4206, {runner.pid}, 0, 0)",
             "libc('ptrace', 0x4206, os.getppid(), 0, 0)"]
    assert set(tries(*deeds)) <= CLOSED
    if runner.uid:
        assert tries(*deeds[:3], options=[BARE]) == ["ok"] * 3


def test_system_folders_can_only_be_read_but_for_what_is_hidden(tries, runner):
    tools = runner.tools
    assert tries(f"open('{tools}/public')", f"open('{tools}/plain/public')",
                 f"os.listdir('{tools}')", "open('/sys/devices/system/cpu/online')") == ["ok"] * 4
    deeds = [f"assert open('{tools}/secret').read() or open('{tools}/none')",
             f"open('{tools}/public', 'a')", f"open('{tools}/plain/new', 'w')"]
    assert set(tries(*deeds)) <= CLOSED
    assert tries(*deeds, options=[BARE]) == ["ok"] * 3


def test_no_attribute_of_the_runners_files_can_be_changed(tries, runner, home):
    files = [write(runner.tools / "plain/attributes", "kept"), home / "note"]
    os.chown(files[0], runner.test_uid, -1)
    changes = ["os.chmod({}, 0o666)", "os.utime({}, (1, 1))", "os.setxattr({}, 'user.a', b'b')",
               "os.chown({}, -1, os.getgid())"]
    names = [*(repr(str(file)) for file in files), f"os.open('{files[0]}', os.O_RDONLY)"]
    deeds = [change.format(name) for change in changes for name in names]
    deeds += [f"os.truncate({name}, 0)" for name in names[:2]]
    deeds += [f"os.open({name}, os.O_RDONLY | os.O_TRUNC)" for name in names[:2]]
    before = [file.stat().st_ctime_ns for file in files]
    assert set(tries(*deeds)) <= CLOSED
    assert [file.stat().st_ctime_ns for file in files] == before
    assert set(tries(*deeds, options=[BARE])) <= {"ok", "ENOTSUP"}


def test_a_file_that_is_open_for_reading_gives_no_hold_on_it(rrun, tries, runner, tmp_path):
    system = write(runner.tools / "plain/flags", "kept")
    os.chown(system, runner.test_uid, -1)
    write(tmp_path / "input", f"cached {uuid.uuid4()}")
    set_flags, no_dump = 0x40086602, 0x40
    changes = [f"fcntl.ioctl(fd, {set_flags}, (flags(fd) | {no_dump}).to_bytes(8, 'little'))",
               "fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)"]
    flags = ("import fcntl; flags = lambda fd: "
             "int.from_bytes(fcntl.ioctl(fd, 0x80086601, bytes(8)), 'little')")

    def deeds(path, more="0"):
        return [f"{flags}; fd = os.open({path}, {more}); {change}" for change in changes]
    bare = tries(*deeds(f"'{system}'"), options=[BARE])
    if bare != ["ok"] * 2:
        pytest.skip("this file system has no flags or leases")
    assert tries(*deeds(f"'{system}'"), *deeds("'input'")) == ["EROFS"] * 4
    assert tries(*deeds("'/tmp/own'", "os.O_CREAT")) == bare


def test_nothing_opens_for_ioctl_alone(tries, neighbour, home):
    [terminal], _ = neighbour("print(os.readlink(f'/proc/self/fd/{os.openpty()[1]}'))")
    mode = os.O_ACCMODE | os.O_NOCTTY
    how = f"({mode}).to_bytes(24, 'little')"
    deeds = [f"os.open({terminal!r}, {mode})",
             f"libc('syscall', 437, -100, {terminal.encode()}, {how}, ctypes.c_long(24))",
             f"os.open('..{home}/note', {mode}, dir_fd=os.open('/usr', 0))",
             f"os.open(f'/proc/self/fd/{{os.open(\"/usr\", 0)}}/..{home}/note', {mode})"]
    assert set(tries(*deeds)) <= CLOSED
    assert tries(*deeds, options=[BARE]) == ["ok"] * 4


def test_the_parent_opens_for_an_exec_only_a_program(tries, neighbour):
    """For a debugger's child, the parent opens the program and lends it the descriptor."""
    [terminal], _ = neighbour("print(os.readlink(f'/proc/self/fd/{os.openpty()[1]}'))")
    deed = textwrap.dedent(f"""
        link = "/tmp/a-link-with-a-long-name"
        os.symlink(f"/proc/self/fd/{{os.open('/dev', 0)}}/..{terminal}", link)
        if os.fork() == 0:
            libc("ptrace", 0, 0, 0, 0)
            result = attempt("os.execv(link, ['x'])")
            os.write(1, f"{{result}} {{any(map(os.isatty, range(64)))}} ".encode())
            os._exit(0)
        os.wait()""")
    assert tries(deed) == ["EACCES", "False", "ok"]


def test_the_cache_and_the_next_test_see_no_change(rrun, runner, tmp_path):
    write(tmp_path / "input", "sent\n")
    script = """for left in /tmp/left /var/tmp/left /dev/shm/left ~/left; do
            test ! -e $left && touch $left || exit; done
        stat -c %a "$0"; cat "$0"; exec 3< "$0"
        chmod 777 /proc/self/fd/3; echo changed >> /proc/self/fd/3; echo changed >> "$0\""""
    runs = [rrun(runner, LANDLOCK, "--discard", "sh", "-c", script, "input") for _ in range(2)]
    assert [run.out for run in runs] == ["644\nsent\n"] * 2


def test_signals_fail_no_call_that_is_only_held(tries):
    storm = "signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 0.0002, 0.0002)"
    calls = ["socket().close()", "os.kill(os.getpid(), 0)", "os.nice(0)"]
    assert tries(storm, *(f"for _ in range(300): {call}" for call in calls),
                 "signal.setitimer(0, 0)") == ["ok"] * 5


def test_signals_make_no_ipc_object_twice(tries):
    storm = "signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 0.0005, 0.0005)"
    calls = ["libc('shmctl', libc('shmget', key, 4096, 0o3600), 0, None)",
             "libc('semctl', libc('semget', key, 1, 0o3600), 0, 0)",
             "libc('msgctl', libc('msgget', key, 0o3600), 0, None)"]
    assert tries(storm, *(f"for key in range(1, 300): {call}" for call in calls),
                 *["libc('shmget', 7, 4096, 0o3600)"] * 2,
                 "signal.setitimer(0, 0)") == ["ok"] * 5 + ["EEXIST", "ok"]


def test_a_neighbours_files_terminal_and_shared_memory_are_closed(tries, neighbour):
    (fd, terminal, segment), pid = neighbour("""
        mine = open(os.environ["TMPDIR"] + "/mine", "w")
        print(mine.fileno(), os.readlink(f"/proc/self/fd/{os.openpty()[1]}"),
              libc("shmget", 77, 4096, 0o1600))""")
    file = os.readlink(f"/proc/{pid}/fd/{fd}")
    deeds = [f"open({file!r})", f"open('/proc/{pid}/fd/{fd}')", f"open('/proc/{pid}/environ')",
             f"os.open({terminal!r}, os.O_RDWR | os.O_NOCTTY)"]
    assert set(tries(*deeds)) <= CLOSED
    look = f"libc('shmctl', {segment}, 2, ctypes.create_string_buffer(256))"
    assert tries(look, "libc('shmget', 77, 4096, 0)", "libc('shmget', 77, 4096, 0o3600)",
                 "libc('mq_open', b'/rrun-test', os.O_RDONLY)") \
        == ["EINVAL", "ENOENT", "ok", "ENOSYS"]
    assert tries(*deeds[2:], look, options=[BARE]) == ["ok"] * 3


def test_no_other_process_can_be_signalled_or_slowed(tries, neighbour):
    _, pid = neighbour("print('ready')")
    deeds = [f"os.kill({pid}, signal.SIGCONT)", f"os.killpg({pid}, signal.SIGCONT)",
             f"libc('tgkill', {pid}, {pid}, signal.SIGCONT)",
             f"libc('sigqueue', {pid}, signal.SIGCONT, 0)",
             f"signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGCONT)",
             f"resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))",
             f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
             f"os.setpriority(os.PRIO_PGRP, {pid}, 19)",
             f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
             "os.kill(os.getppid(), signal.SIGCONT)"]
    assert tries(*deeds) == ["EPERM"] * len(deeds)
    assert tries(*deeds, options=[BARE]) == ["ok"] * len(deeds)


def test_a_test_controls_its_own_processes(tries):
    child = "pid = os.fork() or signal.pause(); "
    reaped = "; assert os.waitpid(pid, 0)[1] == 15"
    deeds = [f"{child}os.kill(pid, 15){reaped}",
             f"{child}os.setpgid(pid, pid); os.killpg(pid, 15){reaped}",
             f"{child}signal.pidfd_send_signal(os.pidfd_open(pid), 15){reaped}",
             f"{child}os.setpriority(os.PRIO_PROCESS, pid, 19); os.kill(pid, 15){reaped}",
             "os.kill(0, signal.SIGCONT)", "os.nice(1)", "os.kill(pid, 0)"]
    assert tries(*deeds) == ["ok"] * 6 + ["ESRCH"]


def test_the_runners_ports_and_sockets_are_closed(tries, runners_socket, home, runner):
    tcp = runners_socket(socket.AF_INET, socket.SOCK_STREAM, ("", 0)).getsockname()[1]
    udp = runners_socket(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    abstract = runners_socket(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4().hex}")
    for name, kind in [("stream", socket.SOCK_STREAM), ("datagrams", socket.SOCK_DGRAM)]:
        runners_socket(socket.AF_UNIX, kind, str(home / name))
        os.chown(home / name, runner.test_uid, -1)
    to_udp, datagram = udp.getsockname(), "socket(AF_INET, SOCK_DGRAM)"
    ports = [f"socket().connect(('127.0.0.1', {tcp}))", f"socket().connect(('0.0.0.0', {tcp}))",
             f"socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {tcp}))",
             f"{datagram}.connect({to_udp})", f"{datagram}.sendto(b'x', {to_udp})",
             f"{datagram}.sendmsg([b'x'], [], 0, {to_udp})"]
    if socket.has_ipv6 and Path("/proc/net/if_inet6").exists():
        ports.append(f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {tcp}))")
    named = [f"socket(AF_UNIX).connect({abstract.getsockname()!r})",
             f"socket(AF_UNIX).connect('{home}/stream')",
             f"socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', '{home}/datagrams')",
             f"socket(AF_UNIX, SOCK_DGRAM).sendmsg([b'x'], [], 0, '{home}/datagrams')"]
    assert tries(*ports) == ["ECONNREFUSED"] * len(ports)
    assert set(tries(*named)) <= CLOSED
    with pytest.raises(BlockingIOError):
        udp.recv(1)
    assert tries(ports[0], ports[4], named[0], options=[LANDLOCK, "--net"]) == ["ok"] * 3
    assert set(tries(*named[1:], options=[LANDLOCK, "--net"])) <= CLOSED
    assert tries(*named, options=[BARE]) == ["ok"] * 4


def test_a_port_that_another_has_is_not_shared_and_is_named(rrun, runner, neighbour):
    [port], _ = neighbour("server = create_server(('', 0), reuse_port=True)\n"
                          "print(server.getsockname()[1])")
    script = f"{PRELUDE}create_server(('127.0.0.1', {port}), reuse_port=True)"
    run = rrun(runner, LANDLOCK, *PYTHON, input=script.encode(), code=1)
    assert "Address already in use" in run.err and f"on the runner has port {port};" in run.err


@pytest.mark.root
def test_no_other_machine_is_reached_or_gets_in(rrun, tries, neighbour, runner):
    here = runner.address.removesuffix("2") + "1"
    with socket.create_server((here, 0)) as server:
        connect = f"socket().connect({server.getsockname()})"
        assert tries(connect, f"socket(AF_INET, SOCK_DGRAM).sendto(b'x', {server.getsockname()})",
                     "socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'eth0')",
                     "socket(AF_INET, SOCK_STREAM, 262)", f"socket().bind(('{runner.address}', 0))"
                     ) == ["ENETUNREACH", "ENETUNREACH", "EPERM", "EPROTONOSUPPORT",
                           "EADDRNOTAVAIL"]
        assert tries(connect, options=[LANDLOCK, "--net"]) == ["ok"]
        failed = rrun(runner, LANDLOCK, *PYTHON, input=(PRELUDE + connect).encode(), code=1)
        assert f"of {here}, which is no loopback address; --net allows it" in failed.err
    [port], _ = neighbour("server = create_server(('', 0)); print(server.getsockname()[1])")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((runner.address, int(port)))
    assert tries(f"socket().connect(('127.0.0.1', {port}))") == ["ECONNREFUSED"]


@pytest.mark.root
def test_a_socket_stays_on_loopback_and_asks_no_hidden_name_server(tries):
    """The kernel unties a UDP socket from its interface when it is disconnected."""
    undo = "; libc('connect', s.fileno(), bytes(16), 16)"
    tied = "; assert s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16).startswith(b'lo')"
    udp = "s = socket(AF_INET, SOCK_DGRAM); s.bind(('', 0)); s.connect(s.getsockname())"
    tcp = "server = create_server(('', 0)); s = create_connection(server.getsockname())"
    # No packet is sent, and the runner's network is the scenario's own.
    resolver = "socket(AF_INET, SOCK_DGRAM).connect(('127.0.0.11', 53))"
    assert tries(udp + undo + tied, "s.getpeername()", tcp + undo + tied, resolver) \
        == ["ok", "ENOTCONN", "ok", "ECONNREFUSED"]


def test_the_parents_mark_on_a_call_opens_nothing(tries, neighbour, home):
    _, pid = neighbour("print('ready')")
    tool = write(home / "tool", "#!/bin/sh\necho ran\n")
    numbers = {"x86_64": (59, 101, 316), "aarch64": (221, 117, 276)}[os.uname().machine]
    arguments = [f"b'{tool}', None, None, 0, 0", f"0x4206, {pid}, None, None, 0",
                 f"-100, b'{home}/note', -100, b'{home}/moved', 0"]
    deeds = [f"libc('syscall', {number}, {given}, ctypes.c_long(0x7272756e))"
             for number, given in zip(numbers, arguments)]
    assert tries(*deeds) == ["EACCES", "EPERM", "ENOENT"]


def test_a_tests_own_sockets_terminals_and_ipc_work(tries):
    talk = "; s.listen(); c.connect(s.getsockname()); c.send(b'x'); assert s.accept()[0].recv(1)"
    unix = "s, c = socket(AF_UNIX), socket(AF_UNIX); "
    deeds = [f"s, c = socket(), socket(); s.bind(('127.0.0.1', 0)){talk}",
             f"s, c = socket(), socket(){talk}",
             f"{unix}s.bind(''){talk}", f"{unix}s.bind('\\0own name {uuid.uuid4()}'){talk}",
             f"{unix}os.chdir(os.environ['TMPDIR']); s.bind('own'){talk}",
             "s, c = socket(AF_INET, SOCK_DGRAM), socket(AF_INET, SOCK_DGRAM); s.bind(('', 0));"
             "c.sendto(b'x', s.getsockname()); s.sendto(*s.recvfrom(1)); assert c.recv(1)",
             "s, c = socketpair(); send_fds(c, [b'x'], [0]); assert recv_fds(s, 1, 1)[1]",
             "assert not socket().get_inheritable(); assert if_nameindex()",
             "m, t = os.openpty(); os.write(t, b'x'); assert os.read(m, 1) == b'x'",
             "m, t = os.openpty(); os.write(os.open(os.ttyname(t), os.O_RDWR), b'x');"
             "assert os.read(m, 1) == b'x'",
             f"{unix}s.bind('/tmp/whole'); s.listen(); c.connect('/tmp/whole')",
             "socket(AF_UNIX).connect(f'/proc/self/fd/{os.open(\"/tmp/whole\", os.O_PATH)}')",
             "id = libc('semget', 5, 1, 0o1600); assert libc('semget', 5, 1, 0) == id;"
             "libc('semop', id, b'\\0\\0\\1\\0\\0\\0', 1); assert libc('semctl', id, 0, 12) == 1",
             "open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda')"]
    if Path("/proc/net/if_inet6").exists():
        deeds.append("s = create_server(('::', 0), family=AF_INET6, dualstack_ipv6=True);"
                     "[create_connection((at, s.getsockname()[1])) for at in ['::1', '127.0.0.1']]")
    assert tries(*deeds) == ["ok"] * len(deeds)


@pytest.mark.root
def test_only_a_held_device_opens(tries, runner):
    nodes = [f"open('{device.node}', 'r+b', 0)" for device in runner.devices]
    held = [[result == "ok" for result in tries(*nodes, options=[LANDLOCK, option])]
            for option in ["--device=gpu1", "--gpus=2", "--gpus=0"]]
    assert held == [[False, True], [True, True], [False, False]]


def test_no_process_or_ipc_object_is_left(rrun, runner):
    marker = uuid.uuid4().hex
    script = f"""{PRELUDE}
print(libc("shmget", 0, 4096, 0o600), libc("semget", 9, 1, 0o1600), libc("msgget", 9, 0o1600),
      flush=True)
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.fork() or signal.pause()"""
    run = rrun(runner, LANDLOCK, *PYTHON, "-", marker, input=script.encode())
    assert "killed 1 stray process" in run.err
    assert not find_processes(marker, below=runner.pid)
    for kind, made in zip(["shm", "sem", "msg"], run.out.split(), strict=True):
        rows = Path(f"/proc/sysvipc/{kind}").read_text().splitlines()
        assert made not in [row.split()[1] for row in rows]


def test_a_killed_agent_leaves_no_test_running(rrun, start_agent):
    agent, marker = start_agent(allow="landlock"), uuid.uuid4().hex
    test = rrun.start(agent, LANDLOCK, "--no-evidence", "setsid", "-w", program("attempt"), "memfd",
                      f"hang={marker}")
    test.expect("memfd ok")
    pids = find_processes(f"hang={marker}", below=agent.pid)
    agent.kill()
    test.finish(code=125)
    wait_until(lambda: pids and not any(map(is_alive, pids)), "the test's end")


def test_a_crash_has_its_stack_and_a_denied_call_its_name(rrun, runner):
    assert "#0 " in rrun(runner, LANDLOCK, program("mishap"), "aborts", code=-6).err
    run = rrun(runner, LANDLOCK, "sh", "-c", '"$0" call=bpf socket=17; false', program("attempt"),
               code=1)
    assert run.out.split()[1::2] == ["EPERM"] * 2
    assert "--allow-call bpf allows it" in run.err


@pytest.mark.parametrize("version, lacks", [
    (1, ["5.19", "6.2", "6.12", "7.1"]), (4, ["6.12", "7.1"]), (6, ["7.1"]), (9, [])])
def test_what_an_older_kernel_cannot_enforce_is_named(rrun, start_agent, tmp_path, version, lacks):
    if version > kernels_version():
        pytest.skip("this kernel's Landlock is older")
    agent = start_agent(allow="landlock", prepare=with_version(version))
    write(tmp_path / "tests.txt", "true\n")
    [result] = rrun.test(agent, LANDLOCK, "tests.txt").results
    gaps = result.get("unenforced", [])
    assert result["sandbox"] == "landlock"
    assert [gap.split()[2].rstrip(",") for gap in gaps] == lacks
    told = [rrun("doctor", agent, code=None).out, rrun("show", agent, result["job"]).out]
    assert "isolation: landlock" in told[1]
    assert all(gap in text for gap in gaps for text in told)


def test_a_denial_that_a_passing_test_met_is_recorded_without_its_secret(rrun, start_agent):
    agent = start_agent(allow="landlock")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"{PRELUDE}socket().connect_ex(('127.0.0.1', int(os.environ['PORT'])))"
        rrun(agent, LANDLOCK, "--secret", "PORT", *PYTHON, input=script.encode(),
             env={"PORT": str(listener.getsockname()[1])})
    [log] = (agent.state / "records/passed").iterdir()
    assert b"denied port <secret PORT> of" in log.read_bytes()


@pytest.mark.parametrize("code, cause", [(errno.ENOSYS, "has no Landlock"),
                                         (errno.EOPNOTSUPP, "add landlock to lsm=")])
def test_without_landlock_nothing_runs(rrun, start_agent, code, cause):
    agent = start_agent(allow="landlock, no-namespaces", prepare=lambda _: pretend(-code))
    refused = rrun(agent, LANDLOCK, "echo", "ran", code=125)
    assert refused.out == "" and cause in refused.err


@pytest.mark.root
@pytest.mark.parametrize("version, level", [(4, "landlock"), (-errno.ENOSYS, "no-namespaces")])
def test_a_refusal_names_the_level_that_works(rrun, start_agent, lab, tmp_path, version, level):
    def lock(agent):
        linux.mount_tmpfs("/proc/fs")
        pretend(min(version, kernels_version()))

    with pytest.raises(AssertionError, match=f"put 'allow = {level}' in"):
        start_agent(prepare=lock)
    agent = start_agent(prepare=lock, allow="landlock, no-namespaces")
    assert rrun(agent, "true", code=125).err.endswith(f"ask for it with --sandbox {level}\n")
    rrun(agent, "--sandbox", level, "true")
    rrun("doctor", agent, code=1)
    write(tmp_path / "own.conf", f"[host locked]\naddress = {agent.url}\nsandbox = landlock\n")
    rrun("doctor", "--config=own.conf", "-H", "locked", "--identity", lab.user(),
         code=int(level != "landlock"))
    named = ["--config=own.conf", "-H", "locked", "--identity", lab.user()]
    assert "no full sandbox" in rrun("hosts", agent).out
    listed = rrun("hosts", *named).out
    assert "sandbox landlock" in listed and "no full sandbox" not in listed


def test_a_daemon_must_allow_the_level_and_the_network(rrun, agent, start_agent):
    assert "'landlock' to 'allow'" in rrun(agent, LANDLOCK, "true", code=125).err
    assert "'net' to 'allow'" in rrun(start_agent(allow="landlock"), LANDLOCK, "--net", "true",
                                      code=125).err


def test_each_host_of_a_pool_has_its_own_level(rrun, agent, start_agent, lab, tmp_path):
    locked = start_agent(allow="landlock")
    write(tmp_path / "rrun.conf", f"""
        [defaults]
        identity = {lab.user("alice")}
        [host open]
        address = {agent.url}
        [host locked]
        address = {locked.url}
        sandbox = landlock
        [pool mixed]
        hosts = open, locked""")
    write(tmp_path / "data/input", "sent")
    write(tmp_path / "tests.txt", "grep -q sent data/input\n")
    assert "may not set 'sandbox'" in rrun("-H", "locked", "true", code=125).err

    def levels(*options):
        run = rrun.test("--config=rrun.conf", "--pool=mixed", "--each=host", "--send=data",
                        *options, "tests.txt")
        return {result["host"]: result.get("sandbox") for result in run.results}
    assert levels() == {"open": None, "locked": "landlock"}
    assert levels("--sandbox=full") == {"open": None, "locked": None}


def test_a_replay_keeps_its_level_on_a_host_that_has_another(rrun, start_agent, lab, tmp_path):
    host = start_agent(allow="landlock")
    write(tmp_path / "own.conf", f"[host locked]\naddress = {host.url}\nsandbox = landlock\n")
    named = ["--config=own.conf", "--identity", lab.user()]
    jobs = []
    for options, code in [(["--sandbox=full"], 0), ([], 1)]:
        run = rrun("-v", *named, "-H", "locked", *options, "sh", "-c", "test $PPID = 1", code=code)
        jobs.append(re.search("as job ([0-9a-f]+)", run.err)[1] + "@locked")
        rrun("repro", *named, jobs[-1], code=code)
    rrun("repro", *named, "--sandbox=full", jobs[1])
    found = rrun("diff", *named, "--minimize", *jobs)
    assert found.out.startswith("the failure needs 1 of 1 difference:\nisolation\n")
