"""Signals, time limits and lost peers: how a program is ended, and what rrun then says."""
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import AGENT, find_processes, is_alive, read_events, wait_until, write

SLEEPER = ["sh", "-c", "setsid sleep 86399 & echo up; exec sleep 86398"]


def started_sleepers(process):
    process.expect("up\n")
    return [wait_until(lambda: find_processes(word))[0] for word in ("86399", "86398")]


def wait_for_deaths(pids):
    wait_until(lambda: not any(map(is_alive, pids)), "the test's processes to die")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_a_handled_signal_reaches_the_program(rrun, agent, name):
    process = rrun.start(agent, "sh", "-c",
                         f"trap 'echo caught; exit 7' {name}; echo up; sleep 600 & wait")
    process.expect("up\n")
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.finish(7).out == "up\ncaught\n"


def test_ctrl_c_ends_both_and_keeps_the_output(rrun, via):
    terminal = rrun.terminal(*via, "sh", "-c", "echo partial; sleep 86397; echo never")
    terminal.expect("partial")
    wait_until(lambda: find_processes("86397"))
    terminal.type("\x03")
    assert "never" not in terminal.finish(-signal.SIGINT)
    assert not find_processes("86397")


def test_a_signal_that_the_caller_ignores_is_not_passed_on(rrun, agent):
    process = rrun.start_tool("nohup", *rrun.command(agent, "sh", "-c", "echo up; cat"),
                              stdin=subprocess.PIPE)
    process.expect("up\n")
    process.send_signal(signal.SIGHUP)
    assert process.finish(input=b"alive\n").out == "up\nalive\n"


def test_a_signal_while_queued_ends_the_call_and_nothing_runs(rrun, start_agent, tmp_path):
    runner = start_agent(slots=1)
    holder = rrun.start(runner, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
    holder.expect("up\n")
    waiter = rrun.terminal(runner, "touch", "ran")
    waiter.expect("waiting")
    waiter.type("\x03")
    waiter.finish(-signal.SIGINT)
    holder.finish()
    rrun(runner, "true")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("keep", ["0", "60"])
def test_killing_rrun_kills_the_tree_and_frees_the_slot(rrun, start_agent, keep):
    runner = start_agent(slots=1)
    process = rrun.start(runner, "--keep", keep, *SLEEPER)
    sleepers = started_sleepers(process)
    process.kill()
    wait_for_deaths(sleepers)
    assert rrun(runner, "--keep", keep, "echo", "free").out == "free\n"


def test_killing_rrun_kills_a_local_test(rrun):
    process = rrun.start(*SLEEPER)
    sleepers = started_sleepers(process)
    process.kill()
    wait_for_deaths(sleepers)


@pytest.mark.needs("nft")
def test_a_silent_link_ends_both_sides_and_frees_the_slot(rrun, start_agent):
    runner = start_agent(slots=1, network=True)
    process = rrun.start(runner, "--link-timeout", "2", *SLEEPER)
    sleepers = started_sleepers(process)
    runner.network.cut()
    assert runner.url in process.finish(125).err
    wait_for_deaths(sleepers)
    runner.network.mend()
    assert rrun(runner, "echo", "free").out == "free\n"


def test_a_program_is_not_run_again_once_its_output_has_moved(rrun, start_agent):
    runners = {runner.url: runner for runner in (start_agent(), start_agent())}
    process = rrun.start(*runners.values(), "sh", "-c", "echo $RRUN_HOST; exec sleep 600")
    host = process.expect("\n").strip()
    runners[host].kill()
    run = process.finish(125)
    assert run.out == f"{host}\n" and host in run.err


def test_a_host_that_is_down_is_passed_over(rrun, agent, start_agent):
    down = start_agent()
    down.stop()
    assert rrun(down, agent, "sh", "-c", "cat; echo $RRUN_HOST", input="in ").out \
        == f"in {agent.url}\n"
    assert down.url in rrun(down, "true", code=125).err


def test_a_timeout_is_124_and_keeps_the_output(rrun, agent):
    run = rrun(agent, "--timeout", "1", "sh", "-c", "echo partial; exec sleep 600", code=124)
    assert run.out == "partial\n"
    assert run.err.startswith("rrun: ") and "time" in run.err


def test_a_stray_process_does_not_hold_the_call(rrun, via):
    assert rrun(*via, "sh", "-c", "setsid sleep 86396 & echo ok").out == "ok\n"
    wait_until(lambda: not find_processes("86396"), "the stray process to die")


@pytest.mark.parametrize("words", [["./absent"], ["absent-everywhere"], ["env", "A=1", "./absent"]])
def test_a_missing_program_is_127_and_is_named(rrun, agent, words):
    run = rrun(agent, *words, code=127)
    assert run.err.startswith("rrun: ") and words[-1].strip("./") in run.err


def test_what_cannot_be_executed_is_126(rrun, agent, tmp_path):
    write(tmp_path / "plain", "text")
    (tmp_path / "folder").mkdir()
    for name in ("plain", "folder"):
        assert name in rrun(agent, f"./{name}", code=126).err


@pytest.mark.parametrize("words, named", [
    ([], "name a program"), (["--timout", "5", "true"], "--timeout"), (["--timeout"], "--timeout"),
    (["--timeout", "soon", "true"], "soon"), (["--sandbox", "none", "true"], "no-namespaces"),
    (["--pin", "NOVALUE", "true"], "NOVALUE"), (["-e", "=x", "true"], "=x"),
    (["--profile", "bindles", "true"], "bindless"), (["--require", "a &&", "true"], "a &&"),
    (["-H", "tls://127.0.0.1:1", "true"], "--identity"), (["--send", "absent", "true"], "absent"),
])
def test_misuse_is_125_and_says_what_is_wrong(rrun, words, named):
    run = rrun(*words, code=125)
    assert run.stdout == b"" and named in run.err
    assert all(line.startswith("rrun: ") for line in run.err.splitlines())


def test_ctrl_z_stops_the_program_and_fg_resumes_it(rrun, via):
    terminal = rrun.tool_terminal("bash", "--norc", env={"PS1": "ready> "})
    terminal.type(shlex.join(rrun.command(*via, "sed", "-u", "s/^/got-/;2q4")) + "\n")
    terminal.type("first\n")
    terminal.expect("got-first")
    # The pattern is among rrun's own arguments too.
    pid = wait_until(lambda: [pid for pid in find_processes("s/^/got-/;2q4")
                              if Path(f"/proc/{pid}/comm").read_text() == "sed\n"])[0]
    terminal.type("\x1a")
    terminal.expect("Stopped")
    wait_until(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text().title(), "a stop")
    terminal.type("fg; exit\n")
    terminal.expect("q4")
    terminal.type("line\n")
    terminal.expect("got-line")
    terminal.finish(4)


def test_ctrl_z_stops_a_program_that_is_not_yet_known_to_run(rrun, tmp_path):
    write(tmp_path / "drop_progress.py", """
        import os, sys
        while (line := sys.stdin.buffer.readline()) != b"rrun-agent speaks\\n":
            pass
        os.write(1, b"\\n" + line)
        while header := sys.stdin.buffer.read(12):
            payload = sys.stdin.buffer.read(int.from_bytes(header[1:4], "big"))
            if header[0] != 33:
                os.write(1, header + payload)
        """)
    host = f"exec:{AGENT} stdio | {sys.executable} {tmp_path}/drop_progress.py"
    process = rrun.start("-H", host, "sh", "-c", "exec sleep $((86390 + 1))")
    [pid] = wait_until(lambda: find_processes("86391"))
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text().title(), "a stop")


def test_time_in_the_queue_does_not_count_toward_the_timeout(rrun, start_agent):
    runner = start_agent(slots=1)
    holder = rrun.start(runner, "--timeout", "2", "sh", "-c", "echo up; exec sleep 600")
    holder.expect("up\n")
    assert rrun(runner, "--timeout", "1", "echo", "ran").out == "ran\n"
    holder.finish(124)


@pytest.mark.parametrize("said, code, status", [
    ("skip", 0, "skip"), ("fail", 0, "fail"), ("pass", 0, "pass"), ("pass", 3, "fail"),
    ("pass", 77, "skip")])
def test_a_program_gets_a_suites_result_and_keeps_its_own_end(rrun, agent, tmp_path, said, code,
                                                              status):
    output = f'some output\nPIGLIT: {{"result": "{said}" }}\n'
    command = ["sh", "-c", f"cat output; exit {code}"]
    write(tmp_path / "output", output)
    write(tmp_path / "tests.txt", shlex.join(command))
    alone = rrun(agent, "--json", "r.jsonl", *command, code=code)
    assert (alone.out, alone.err) == (output, "")
    result, = read_events(tmp_path / "r.jsonl", "result")
    in_suite, = rrun.test(agent, "tests.txt", code=None).results
    assert result["status"] == status
    for field in ("status", "reason", "exit_code"):
        assert result[field] == in_suite[field]
