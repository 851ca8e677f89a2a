"""What a test cannot reach. SECURITY.md names these tests beside its promises."""
import os
import shutil
import socket
import uuid
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import Device, find_processes, linux, program, wait_until, write

NAMESPACE_FLAGS = [0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000]


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"connect={server.getsockname()[1]}"


def test_the_runners_network_is_out_of_reach(rrun, attempt, runner, listener):
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(f"\0{name}")
        abstract.listen()
        names = [listener, f"abstract={name}"]
        assert rrun.tool(program("attempt"), *names).out.count(" ok\n") == 2
        assert attempt([runner], *names) == ["ECONNREFUSED"] * 2
    interfaces = rrun(runner, "cat", "/proc/net/dev").out.splitlines()[2:]
    assert "lo:" in [line.split()[0] for line in interfaces]
    assert len(rrun(runner, "cat", "/proc/net/route").out.splitlines()) <= 1


def test_the_network_can_be_asked_for(attempt, lenient, listener):
    assert attempt([lenient, "--net"], listener) == ["ok"]
    assert attempt([lenient], listener) == ["ECONNREFUSED"]


@pytest.mark.parametrize("options, word", [(["--net"], "net"), (["--sandbox", "off"], "off"),
                                           (["--sandbox", "no-namespaces"], "no-namespaces"),
                                           (["--allow-call", "bpf"], "bpf")])
def test_a_daemon_refuses_less_isolation(rrun, agent, options, word):
    run = rrun(agent, *options, "echo", "ran", code=125)
    assert run.out == ""
    assert f"'{word}' to 'allow'" in run.err


def test_the_runners_private_files_are_not_there(rrun, runner, lab):
    private = write(lab.new_folder("private-") / "note", "private")
    script = 'for path in $(cat); do test -e "$path" && echo "$path"; done; true'
    paths = [private, runner.identity, runner.state, runner.config, "/.rrun", "/run/rrun"]
    # By stdin, since the caller's own files travel if an argument or a variable names them.
    assert rrun(runner, "sh", "-c", script,
                input=f"{' '.join(map(str, paths))} /usr".encode()).out == "/usr\n"


def test_key_and_cache_are_masked_inside_a_system_folder(rrun, start_agent):
    def show_own_folder(agent):
        with open(agent.config, "a") as config:
            config.write(f"system = {agent.folder}\nhide = {agent.folder}/secret\n")
        write(agent.folder / "secret", "secret")
        write(agent.folder / "public", "public")

    runner = start_agent(prepare=show_own_folder)
    look = [runner, "-e", f"FOLDER={runner.folder}", "sh", "-c",
            "cd $FOLDER && cat public secret identity.pem && ls -A state"]
    assert rrun(*look).out == "public"

    renewed = shutil.copy(runner.identity, runner.folder / "renewed.pem")
    os.chown(renewed, runner.uid, -1)
    os.rename(renewed, runner.identity)
    assert rrun(*look).out == "public"


@pytest.mark.parametrize("root", [False, True])
def test_a_file_sent_into_a_system_folder_lifts_no_mask(rrun, start_agent, tmp_path, root):
    tools = tmp_path / "tools"

    def make_runners_folder(agent):
        for name in ["secret", "public", "plain/public"]:
            write(tools / name, f"{name}\n")

    runner = start_agent(root=root, system=tools, hide=tools / "secret",
                         prepare=make_runners_folder)
    sent = [write(tools / name, "sent\n") for name in ["new", "plain/new"]]
    run = rrun(runner, "sh", "-c", "cat $0 $1; cd tools; cat secret public plain/public", *sent)
    assert run.out.split() == ["sent", "sent", "public", "plain/public"]


def test_system_folders_are_read_only(attempt, start_agent, lab):
    tools = lab.new_folder("tools-")
    tools.chmod(0o777)
    runner = start_agent(system=tools)
    assert attempt([runner], f"write={tools}/new", "write=/dev/new") == ["EROFS"] * 2
    assert not list(tools.iterdir())


def test_a_write_does_not_reach_the_cache(rrun, runner, tmp_path):
    write(tmp_path / "input", "sent\n")
    change = [runner, "--discard", "sh", "-c", 'cat "$0"; echo changed >>"$0"; chmod 0 "$0"',
              "input"]
    assert [rrun(*change).out for _ in range(2)] == ["sent\n"] * 2


def test_neighbours_are_out_of_sight(rrun, attempt, runner):
    made = ["write=/tmp/mine", "write=/dev/shm/mine", "write=/rrun/home/mine", "shmget=77"]
    marker = f"wait={uuid.uuid4().hex}"
    first = rrun.start(runner, "--discard", program("attempt"), *made, marker, stdin=PIPE)
    assert first.expect("shmget=77 ok").count(" ok") == 4
    [pid] = find_processes(marker, below=runner.pid)

    reads = [name.replace("write", "read") for name in made[:3]]
    assert attempt([runner], *reads) == ["ENOENT"] * 3
    assert attempt([runner], "shmget=77") == ["ok"]
    assert attempt([runner], f"signal={pid}", f"signal={runner.pid}") == ["ESRCH"] * 2
    own, *seen = rrun(runner, "sh", "-c", "echo /proc/$$ /proc/[0-9]*").out.split()
    assert seen == ["/proc/1", own]
    first.finish(input=b"x")


def test_nothing_carries_over_to_the_next_test(attempt, runner):
    for _ in range(3):
        assert attempt([runner], "read=/tmp/left", "write=/tmp/left", "serve=4000",
                       "shmget=78") == ["ENOENT", "ok", "ok", "ok"]


@pytest.mark.parametrize("call", ["shmget", "msgget", "semget", "mq_open"])
def test_an_ipc_object_is_gone_for_later_tests_that_use_no_network(attempt, runner, call):
    for _ in range(6):
        assert attempt([runner], f"{call}=79") == ["ok"]


def test_untouched_namespaces_serve_later_tests_but_never_two_at_once(rrun, runner):
    script = "echo $(readlink /proc/self/ns/net /proc/self/ns/ipc /proc/self/ns/user) end; cat"
    first = rrun.start(runner, "sh", "-c", script, stdin=PIPE)
    taken = set(first.expect("end").split()[:3])
    # An open descriptor keeps the kernel from giving a namespace's number to a new one.
    kept = [open(f"/proc/{pid}/ns/{kind}") for pid in find_processes(script, below=runner.pid)
            for kind in ("net", "ipc", "user")]

    def next_tests_namespaces():
        return set(rrun(runner, "sh", "-c", script).out.split()[:3])

    assert kept and all(not next_tests_namespaces() & taken for _ in range(3))
    first.finish(input=b"")
    wait_until(lambda: next_tests_namespaces() == taken, "a test in the first one's namespaces")
    for file in kept:
        file.close()


def test_a_test_is_not_root_and_has_no_hold_on_its_init(rrun, attempt, runner):
    assert attempt([runner], "capability", "trace_parent", "read=/proc/1/environ",
                   "read=/proc/1/fd/0") == ["EPERM", "EPERM", "EACCES", "EACCES"]
    assert rrun(runner, "sh", "-c", "kill -KILL 1; ls /proc/$$/fd").out.split() == ["0", "1", "2"]

    marker = f"wait={uuid.uuid4().hex}"
    waiting = rrun.start(runner, program("attempt"), "memfd", marker, stdin=PIPE)
    waiting.expect("memfd ok")
    [pid] = find_processes(marker, below=runner.pid)
    status = Path(f"/proc/{pid}/status").read_text()
    uid = runner.uid or 65534
    assert f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n" in status
    assert "NoNewPrivs:\t1" in status
    waiting.finish(input=b"x")


def test_a_denied_call_fails_and_is_named(rrun, runner):
    calls = ["bpf", "io_uring_setup", "keyctl", "perf_event_open", "setns"]
    run = rrun(runner, "sh", "-c", '"$0" "$@"; false', program("attempt"), "mount",
               *(f"call={name}" for name in calls), code=1)
    assert run.out.count(" EPERM\n") == len(calls) + 1
    for name in ["mount", *calls]:
        assert f"the sandbox denied the system call {name};" in run.err


@pytest.mark.parametrize("call", ["unshare", "clone"])
def test_no_kind_of_namespace_can_be_made(rrun, attempt, agent, call):
    for flag in NAMESPACE_FLAGS:
        run = rrun(agent, "sh", "-c", f'"$0" {call}={flag}; false', program("attempt"), code=1)
        assert run.out.endswith(" EPERM\n")
        assert f"{call} (new namespaces)" in run.err
    assert attempt([agent], f"{call}=0x400") == ["ok"]


def test_an_unknown_call_looks_like_an_old_kernel(rrun, agent):
    run = rrun(agent, "sh", "-c", '"$0" call=clone3 call=process_madvise; false',
               program("attempt"), code=1)
    assert run.out.count(" ENOSYS\n") == 2
    assert "system call" not in run.err


def test_only_four_address_families_exist(attempt, agent):
    results = attempt([agent], *(f"socket={family}" for family in range(64)))
    allowed = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    assert {family for family, result in enumerate(results) if result != "EPERM"} == allowed
    assert attempt([agent], "socket=64", f"socket={2 ** 32 + socket.AF_INET}") == ["ENOSYS"] * 2
    assert attempt([agent], f"socketpair={socket.AF_UNIX}", f"socketpair={socket.AF_TIPC}") \
        == ["ok", "EPERM"]


@pytest.mark.root
@pytest.mark.parametrize("root", [False, True])
def test_only_a_held_device_is_there(attempt, start_agent, root):
    runner = start_agent(root=root, devices=["gpu0", "gpu1"])
    nodes = [f"write={device.node}" for device in runner.devices]
    assert attempt([runner, "--device", "gpu1"], *nodes) == ["EROFS", "ok"]
    assert attempt([runner, "--gpus", "2"], *nodes) == ["ok", "ok"]
    assert attempt([runner, "--gpus", "0"], *nodes) == ["ENOENT", "ENOENT"]


@pytest.mark.root
@pytest.mark.parametrize("options", [{"root": True}, {"groups": [61044]}], ids=["root", "member"])
def test_a_device_of_a_supplementary_group_opens(attempt, start_agent, options):
    device = Device("gpu0", mode=0o660, group=61044)
    assert attempt([start_agent(devices=[device], **options)], f"write={device.node}") == ["ok"]


@pytest.mark.root
def test_a_containers_root_has_the_full_sandbox(rrun, attempt, start_agent, tmp_path):
    def drop_the_right_to_mount(agent):
        pr_capbset_drop, cap_sys_admin = 24, 21
        linux.call("prctl", pr_capbset_drop, cap_sys_admin, 0, 0, 0)

    device = Device("gpu0", mode=0o660, group=61044)
    runner = start_agent(root=True, devices=[device], prepare=drop_the_right_to_mount)
    write(tmp_path / "fetched", "on demand")
    assert rrun(runner, "sh", "-c", "id -u; cat fetch*").out == "65534\non demand"
    assert attempt([runner], "capability", f"write={device.node}") == ["EPERM", "ok"]


def test_without_namespaces_nothing_runs_unless_asked(rrun):
    def call(*options, code):
        # An ordinary user, in a user namespace that may have no more of them.
        script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
        return rrun.tool(*outer, "sh", "-c", script, "sh", "setpriv", "--inh-caps=-all",
                         "--ambient-caps=-all", *rrun.command(*options, "echo", "ran"), code=code)

    outer = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps"]
    refused = call(code=125)
    assert refused.out == ""
    assert "sysctl user.max_user_namespaces" in refused.err
    assert "--sandbox landlock" in refused.err
    assert call("--sandbox", "landlock", code=0).out == "ran\n"
    assert call("--sandbox", "no-namespaces", code=0).out == "ran\n"


@pytest.mark.root
def test_a_masked_proc_is_found_before_any_test(rrun, start_agent):
    def mask_as_docker_does(agent):
        linux.mount_tmpfs("/proc/fs")

    with pytest.raises(AssertionError, match="(?s)did not start.*mount proc.*systempaths=unconf"):
        start_agent(prepare=mask_as_docker_does)
    runner = start_agent(prepare=mask_as_docker_does, allow="no-namespaces")
    refused = rrun(runner, "echo", "ran", code=125)
    assert refused.out == ""
    assert "systempaths=unconfined" in refused.err
