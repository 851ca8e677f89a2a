"""A test behaves in the sandbox as it does outside."""
import os
import signal

import pytest

from harness import find_processes, is_alive, program, wait_until, write

LEVELS = ["full", "landlock", "no-namespaces", "off"]


@pytest.fixture(params=LEVELS)
def level(request, lenient):
    return [lenient, "--sandbox", request.param]


def test_signals_come_out_as_themselves(rrun, level):
    rrun(*level, program("mishap"), "aborts", code=-signal.SIGABRT)
    rrun(*level, "sh", "-c", "kill -FPE $$", code=-signal.SIGFPE)
    rrun(*level, "sh", "-c", "kill -TERM $$", code=-signal.SIGTERM)
    rrun(*level, "sh", "-c", "exit 143", code=143)


def test_no_signal_is_blocked_or_ignored(rrun, level):
    masks = rrun(*level, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").out.split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


def test_what_drivers_need_works(attempt, runner):
    needs = ["memfd", "comm", "mempolicy", "pty", "serve=4000", "read=/proc/cpuinfo",
             "read=/sys/devices/system/cpu/online", "read=/dev/urandom",
             "write=/dev/stderr", "write=/dev/shm/x"]
    assert attempt([runner], *needs) == ["ok"] * len(needs)


def test_loopback_counts_as_a_configured_network(rrun, runner):
    """getent asks as most programs do, with AI_ADDRCONFIG."""
    assert "127.0.0.1" in rrun(runner, "getent", "ahostsv4", "127.0.0.1").out
    if os.path.exists("/proc/net/if_inet6"):
        assert "::1" in rrun(runner, "getent", "ahostsv6", "::1").out


def test_an_unused_network_namespace_is_used_again(rrun, start_agent):
    runner = start_agent(slots=1)
    # SO_NETNS_COOKIE, which unlike an inode's number is never given twice.
    look = "import socket; print(socket.socket().getsockopt(socket.SOL_SOCKET, 71, 8))"
    seen = []

    def one_came_twice():
        seen.append(rrun(runner, "/usr/bin/python3", "-Sc", look).out)
        return seen[-1].startswith("b") and seen[-1] in seen[:-1]

    wait_until(one_came_twice, "a namespace to be used again")


def test_home_and_tmp_are_writable_and_executable(rrun, level):
    script = 'for d in "$HOME" "$TMPDIR"; do cp /bin/echo "$d/echo" && "$d/echo" ran; done'
    assert rrun(*level, "sh", "-c", script).out == "ran\nran\n"


def test_the_user_has_a_name_and_that_home(rrun, runner):
    script = 'id -un && id -gn && getent passwd "$(id -u)" root; ! test -w /etc/passwd'
    user, _, own_line, roots_line = rrun(runner, "sh", "-c", script).out.splitlines()
    assert own_line.split(":")[::5] == [user, "/rrun/home"]
    assert roots_line.startswith("root:")


def test_a_script_needs_no_first_line(rrun, level, tmp_path):
    write(tmp_path / "plain", 'echo "$1"\n', mode=0o755)
    assert rrun(*level, "./plain", "one word").out == "one word\n"


def test_a_binary_of_no_known_kind_is_not_given_to_the_shell(rrun, agent, tmp_path):
    write(tmp_path / "odd", b"\0\1\2\necho ran\n", mode=0o755)
    assert rrun(agent, "./odd", code=126).out == ""


def test_a_terminal_controls_the_test(rrun, level):
    terminal = rrun.terminal(*level, "-t", "sh", "-c", "echo ready >/dev/tty; exec cat")
    terminal.expect("ready")
    terminal.type("\x03")
    terminal.finish(-signal.SIGINT)


@pytest.mark.parametrize("before", ["true", "touch data/old/inner"], ids=["untouched", "merged"])
def test_a_folder_that_was_sent_can_be_renamed(rrun, runner, tmp_path, before):
    write(tmp_path / "data/old/inner/file", "kept", mode=0o640)
    (tmp_path / "data/old/link").symlink_to("inner/file")
    script = f"""{before}; "$0" rename=data/old:data/new; cd data
                 find . -mindepth 1 -printf '%P %m\\n' | sort; cat new/link"""
    run = rrun(runner, "--discard", "--send", "data", "--send", program("attempt"), "sh", "-c",
               script, program("attempt"))
    assert run.out.splitlines() == ["rename=data/old:data/new ok", "new 755", "new/inner 755",
                                    "new/inner/file 640", "new/link 777", "kept"]


def test_a_test_keeps_the_agents_processors(rrun, start_agent):
    cpu = max(os.sched_getaffinity(0))
    runner = start_agent(prepare=lambda agent: os.sched_setaffinity(0, {cpu}))
    assert rrun(runner, "grep", "Cpus_allowed_list", "/proc/self/status").out.split()[1] == str(cpu)


def test_a_spawner_that_was_killed_is_replaced(rrun, start_agent):
    runner = start_agent()
    rrun(runner, "true")
    [spawner, *_] = find_processes("spawner", below=runner.pid)
    os.kill(spawner, signal.SIGKILL)
    wait_until(lambda: not find_processes("spawner", below=runner.pid), "the spawner's end")
    assert rrun(runner, "echo", "ran").out == "ran\n"


def test_a_standby_that_was_killed_is_replaced(rrun, start_agent):
    runner = start_agent()
    rrun(runner, "true")
    wait_until(lambda: len(find_processes("spawner", below=runner.pid)) == 2, "a standby")
    standby = find_processes("spawner", below=runner.pid)[-1]
    os.kill(standby, signal.SIGKILL)
    wait_until(lambda: not is_alive(standby), "its end")
    run = rrun(runner, "-v", "echo", "ran")
    assert run.out == "ran\n" and "was killed" not in run.err


def test_arguments_larger_than_a_datagram_arrive_whole(rrun, level):
    words = [letter * 100_000 for letter in "abcd"]
    assert rrun(*level, "echo", *words).out.split() == words
