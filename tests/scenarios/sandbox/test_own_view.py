"""What a test can learn of itself agrees: its pid, user, host name, network and devices."""
import os
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from compare_cpython import CPYTHON_TESTS, SAMPLES
from harness import SOURCE, Device, linux, program, write

CLONE_NEWUTS = 0x4000000
ATTEMPT_AND_FAIL = ["sh", "-c", '"$0" "$@"; false']

# With no name server in nsswitch.conf, no name that these scenarios use is asked for anywhere.
NETWORK = """
import os, socket
name = socket.gethostname()
address = socket.gethostbyname(name)
with socket.create_server((address, 0)) as server:
    socket.create_connection(server.getsockname()).close()
print(address, socket.getfqdn(), *sorted(os.listdir("/sys/class/net")))
assert sorted(os.listdir("/sys/class/net")) == sorted(n for _, n in socket.if_nameindex())
assert set(os.listdir("/sys/devices/virtual/net")) <= set(os.listdir("/sys/class/net"))
assert open("/sys/class/net/lo/mtu").read() == "65536\\n"
"""


def test_tests_and_their_children_have_different_pids(rrun, agents):
    script = ["sh", "-c", "echo $$; sh -c 'echo $$'"]
    for agent in agents:
        at_once = [rrun.start(agent, *script) for _ in range(2)]
        pids = [pid for call in at_once for pid in call.finish().out.split()]
        pids += rrun(agent, *script).out.split()
        assert len(set(pids)) == 6


def test_files_named_after_the_pid_all_come_back(rrun, agent, tmp_path):
    for number in range(4):
        rrun(agent, "sh", "-c", f"echo {number} >$$.profraw")
    assert sorted(path.read_text() for path in tmp_path.glob("*.profraw")) \
        == ["0\n", "1\n", "2\n", "3\n"]


def test_fresh_runners_do_not_start_at_one_pid(rrun):
    pids = {rrun("-H", "local", "--keep", "0", "sh", "-c", "echo $$").out for _ in range(3)}
    assert len(pids) > 1


def test_the_variables_name_the_user(rrun, runner):
    name, *variables = rrun(runner, "--inherit-env", "sh", "-c", "id -un; printenv USER LOGNAME",
                            env={"USER": "caller", "LOGNAME": "caller"}).out.split()
    assert variables == [name, name]
    rrun(runner, "env", "-i", "printenv", "USER", code=1)


def test_another_id_is_not_permitted(rrun, runner):
    script = """
import errno, os
open("/tmp/file", "w").close()
fd, uid, gid = os.open("/tmp/file", os.O_RDONLY), os.getuid(), os.getgid()
for user, group in [(uid, gid), (1, 1)]:
    for call, *arguments in [
            (os.setuid, user), (os.setgid, group), (os.setreuid, -1, user), (os.seteuid, user),
            (os.setregid, group, -1), (os.setresuid, -1, -1, user), (os.setresgid, -1, -1, group),
            (os.chown, "/tmp/file", user, -1), (os.lchown, "/tmp/file", -1, group),
            (os.fchown, fd, uid, group), (lambda: os.chown("/tmp/file", -1, group, dir_fd=fd),)]:
        try:
            call(*arguments)
            print("ok")
        except OSError as error:
            print(errno.errorcode[error.errno])
"""
    assert rrun(runner, "/usr/bin/python3", "-c", script).out.split() \
        == ["ok"] * 11 + ["EPERM"] * 11


@pytest.fixture
def named_runner(start_agent, lab):
    """An agent on the host 'box', with an outer address. Its /etc is an overlay of its own."""
    changes = lab.new_folder("etc-")

    def prepare(agent):
        linux.call("unshare", CLONE_NEWUTS)
        linux.call("sethostname", b"box", 3)
        linux.mount("sysfs", "/sys", "sysfs")
        linux.mount_tmpfs(changes)
        write(changes / "upper/nsswitch.conf", "hosts: files\n")
        write(changes / "upper/hosts", f"""
            127.0.0.1 localhost
            {agent.address}\tbox.test box # outer
            {agent.address} alias
            192.0.2.1 other
            """)
        (changes / "work").mkdir()
        linux.mount("overlay", "/etc", "overlay",
                    options=f"lowerdir=/etc,upperdir={changes}/upper,workdir={changes}/work")

    return start_agent(network=True, allow="net", prepare=prepare)


def test_every_view_of_the_network_agrees(rrun, named_runner):
    look = ["/usr/bin/python3", "-c", NETWORK]
    assert rrun(named_runner, *look).out == "127.0.0.2 box.test lo\n"
    names = rrun(named_runner, "sh", "-c", "getent ahostsv4 alias other | grep STREAM").out
    assert names.split()[::3] == ["127.0.0.2", "192.0.2.1"]
    address, name, *interfaces = rrun(named_runner, "--net", *look).out.split()
    assert (address, name) == (named_runner.address, "box.test") and "eth0" in interfaces


def test_the_view_follows_the_runners_files(rrun, named_runner, tmp_path):
    write(tmp_path / "fetched", "on demand")
    running = rrun.start(named_runner, "sh", "-c", "echo ready; read go; cat fetch*", stdin=PIPE)
    running.expect("ready")
    etc = Path(f"/proc/{named_runner.pid}/root/etc")
    write(etc / "hosts", "127.0.0.1 localhost\n")
    assert rrun(named_runner, "/usr/bin/python3", "-c", NETWORK).out == "127.0.0.2 box lo\n"
    os.rename(shutil.copy(etc / "passwd", etc / "passwd+"), etc / "passwd")
    assert rrun(named_runner, "id", "-un").out == "rrun\n"
    assert running.finish(input=b"\n").out.endswith("on demand")


@pytest.mark.parametrize("by_link", [False, True], ids=["by node", "by link"])
def test_a_held_device_has_all_of_its_names(rrun, start_agent, by_link):
    def add_links(agent):
        for device in agent.devices:
            for path, target in [(f"/dev/standin/by-path/pci-{device.id}", f"../{device.id}"),
                                 (f"/dev/char/{device.id}", f"../standin/{device.id}")]:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(target, path)

    keys = {"nodes": "/dev/standin/by-path/pci-gpu1"} if by_link else {}
    runner = start_agent(devices=["gpu0", Device("gpu1", **keys)], prepare=add_links)
    script = "find -L /dev/standin /dev/char ! -type d -printf '%p %y\\n' | sort"
    assert rrun(runner, "--device", "gpu1", "sh", "-c", script).out.splitlines() == [
        "/dev/char/gpu1 c", "/dev/standin/by-path/pci-gpu1 c", "/dev/standin/gpu1 c"]


def test_a_denial_is_told_only_of_a_test_that_does_not_pass(rrun, agent, tmp_path):
    probe = rrun(agent, program("attempt"), "call=io_uring_setup")
    assert (probe.out, probe.err) == ("call=io_uring_setup EPERM\n", "")

    shutil.copy(program("attempt"), tmp_path)
    ends = {"pass": "true", "skip": "exit 77", "fail": "false",
            "printed": "echo 'PIGLIT: {\"result\": \"fail\"}'"}
    for name, end in ends.items():
        write(tmp_path / "suite" / name, f"#!/bin/sh\n{tmp_path}/attempt mount\n{end}\n")
    run = rrun.test(agent, "--send", "attempt", "suite", code=1)
    line = "the sandbox denied the system call mount; --sandbox off allows it"
    assert {Path(result["test"]).name: result.get("notes", []) for result in run.results} \
        == {"pass": [], "skip": [line], "fail": [line], "printed": [line]}


def test_one_call_can_be_allowed_and_the_rest_stay_denied(rrun, start_agent):
    runner = start_agent(allow="perf_event_open, io_uring, no-namespaces")
    calls = [*ATTEMPT_AND_FAIL, program("attempt"), "call=perf_event_open", "call=io_uring_setup",
             "call=bpf"]
    assert "perf_event_open; --allow-call perf_event_open allows it\n" \
        in rrun(runner, *calls, code=1).err
    for options in ([], ["--no-evidence"], ["--sandbox", "no-namespaces"]):
        run = rrun(runner, *options, "--allow-call", "perf_event_open", *calls, code=1)
        assert run.err.splitlines() == [
            "rrun: the sandbox denied the system call io_uring_setup; --allow-call io_uring "
            "allows it", "rrun: the sandbox denied the system call bpf; --allow-call bpf allows it"]
    run = rrun(runner, "--allow-call", "io_uring,perf_event_open", *calls, code=1)
    assert run.err.count("denied") == 1
    assert "'bpf' to 'allow'" in rrun(runner, "--allow-call", "io_uring,bpf", "true", code=125).err
    assert "needs --sandbox off" in rrun(runner, "--allow-call", "mount", "true", code=125).err


@pytest.mark.needs("perf")
def test_perf_counts_once_it_is_allowed(rrun):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("this kernel keeps perf from ordinary users")
    count = ["perf", "stat", "-e", "task-clock:u", "true"]
    denied = rrun("-H", "local", *count, code=None)
    assert denied.code != 0 and "--allow-call perf_event_open allows it" in denied.err
    assert "msec task-clock" in rrun("-H", "local", "--allow-call", "perf_event_open", *count).err


@pytest.mark.root
@pytest.mark.unsanitized("the sandbox is the same in both builds, and this takes a while")
def test_cpythons_tests_match_a_bare_run(rrun):
    if not any(os.path.exists(f"{root}{CPYTHON_TESTS}/test_os.py") for root in ("", SAMPLES)):
        pytest.skip("libpython3.11-testsuite is not installed")
    run = rrun.tool(sys.executable, "-B", SOURCE / "tests/compare_cpython.py", "posix",
                    env={name: value for name, value in os.environ.items() if "RRUN_" in name})
    assert run.out.startswith("test_posix: ")
