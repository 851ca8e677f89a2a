"""rrun shell and -t, through a real pseudo-terminal."""
import os
import shlex
import signal

import pytest

from harness import find_processes, is_alive, wait_until, write

PROMPT = "ready> "


def open_shell(rrun, *options):
    terminal = rrun.terminal("shell", *options, rows=31, columns=97)
    terminal.type("PS1='rea''dy> '\n")
    terminal.expect(PROMPT)
    return terminal


def ask(terminal, line):
    terminal.type(f"{line}\n")
    return terminal.expect(PROMPT)


def test_the_shell_is_in_the_sandbox_that_a_test_gets(rrun, start_agent, tmp_path):
    runner = start_agent(devices=["gpu0", "gpu1"])
    write(tmp_path / "facts", """
        #!/bin/sh
        echo $PWD $(id -u) $ZE_DEBUG $(ls /dev/standin) $(grep Seccomp: /proc/self/status)
        """)
    options = [runner, "--pin", "ZE_DEBUG=1", "--device", "gpu1"]
    facts = rrun(*options, "./facts").out.strip()
    assert facts.endswith(" 1 gpu1 Seccomp: 2")
    terminal = open_shell(rrun, *options)
    assert facts in ask(terminal, "./facts")
    ask(terminal, "echo kept > note")
    terminal.type("exit 3\n")
    terminal.finish(3)
    assert (tmp_path / "note").read_text() == "kept\n"
    assert terminal.modes() == terminal.first_modes


def test_size_and_type_follow_the_callers_terminal(rrun, via):
    terminal = rrun.terminal(
        *via, "-t", "sh", "-c",
        "trap 'stty size; exit 0' WINCH; echo $TERM $(stty size) $(tty); sleep 600 & wait",
        rows=31, columns=97)
    terminal.expect("xterm 31 97 /dev/pts/")
    terminal.resize(40, 120)
    terminal.expect("40 120")
    terminal.finish()


def test_ctrl_c_and_job_control_stay_inside_the_shell(rrun, agent):
    terminal = open_shell(rrun, agent)
    terminal.type("sleep 86395\n")
    [sleeper] = wait_until(lambda: find_processes("86395"))
    terminal.type("\x1a")
    assert "Stopped" in terminal.expect(PROMPT)
    assert "sleep 86395" in ask(terminal, "bg")
    assert "Running" in ask(terminal, "jobs")
    terminal.type("fg\n")
    wait_until(lambda: is_in_foreground(sleeper), "the job to get the terminal")
    terminal.type("\x03")
    terminal.expect(PROMPT)
    assert "status 130" in ask(terminal, "echo status $?")
    terminal.type("\x04")
    terminal.finish()


def is_in_foreground(pid):
    with open(f"/proc/{pid}/stat") as file:
        _, _, group, _, _, foreground, *_ = file.read().rpartition(") ")[2].split()
    return group == foreground


def test_keys_arrive_one_by_one_and_unchanged(rrun, agent):
    terminal = rrun.terminal(agent, "-t", "sh", "-c",
                             "stty raw -echo; echo raw; head -c 5 | od -An -tx1")
    terminal.expect("raw")
    terminal.type("\x03\x1a\r\x13\x04")
    terminal.expect("03 1a 0d 13 04")
    terminal.finish()


def test_the_last_output_is_not_lost(rrun, via):
    text = rrun.terminal(*via, "-t", "seq", "20000").finish()
    assert text.endswith("".join(f"{number}\r\n" for number in range(1, 20001)))


@pytest.mark.parametrize("ending", ["signal", "lost runner"])
def test_the_terminal_is_restored_however_it_ends(rrun, start_agent, ending):
    runner = start_agent()
    terminal = rrun.terminal(runner, "-t", "sh", "-c", "echo up; exec sleep 600")
    terminal.expect("up")
    assert terminal.modes() != terminal.first_modes
    if ending == "signal":
        terminal.process.terminate()
    else:
        runner.kill()
    terminal.finish(-signal.SIGTERM if ending == "signal" else 125)
    assert terminal.modes() == terminal.first_modes


def test_a_hangup_ends_the_shell_and_its_jobs(rrun, agent):
    terminal = open_shell(rrun, agent)
    ask(terminal, "nohup sleep 86394 >/dev/null 2>&1 &")
    sleepers = wait_until(lambda: find_processes("86394"))
    terminal.process.send_signal(signal.SIGHUP)
    terminal.finish(None)
    assert not any(map(is_alive, sleepers))


def test_a_terminal_can_be_had_from_a_pipe(rrun, agent):
    assert "is a tty" in rrun(agent, "-t", "sh", "-c", "test -t 0 -a -t 1 && echo is a tty").out
    assert "got line" in rrun(agent, "-t", "sed", "s/^/got /", input="line\n").out


def test_a_shell_reads_a_script_from_a_pipe(rrun, agent):
    assert rrun("shell", agent, input="echo $((6 * 7)); exit 4\n", code=4).out == "42\n"


def test_a_background_call_leaves_the_terminal_to_the_shell(rrun, agent):
    terminal = rrun.tool_terminal("bash", "--norc", env={"PS1": PROMPT})
    terminal.expect(PROMPT)
    call = shlex.join(rrun.command(agent, "sh", "-c", "echo $((6 * 7))x; sleep 86393; exit 5"))
    terminal.type(f"{call} &\n")
    terminal.expect("42x")
    [sleeper] = wait_until(lambda: find_processes("86393"))
    terminal.type("echo $((7 * 7))x\n")
    terminal.expect("49x")
    os.kill(sleeper, signal.SIGTERM)
    terminal.type("wait $!; exit\n")
    terminal.finish(5)


@pytest.mark.needs("gdb")
def test_gdb(rrun, agent, tmp_path):
    write(tmp_path / "hang.c", """
        #include <stdio.h>
        #include <unistd.h>
        static void work(int depth) { printf("working %d\\n", depth); pause(); }
        int main(void) { work(42); }
        """)
    rrun.tool("cc", "-g", "hang.c", "-o", "hang")
    terminal = rrun.terminal(agent, "-t", "gdb", "-q", "-iex", "set style enabled off",
                             "-iex", "set pagination off", "./hang")
    for keys, shown in [("break work\n", "Breakpoint 1 at"), ("run\n", "static void work(int"),
                        ("continue\n", "working 42"), ("\x03", "SIGINT"),
                        ("backtrace\n", "work (depth=42)"), ("quit\n", "(y or n)")]:
        if keys != "\x03":
            terminal.expect("(gdb) ")
        terminal.type(keys)
        terminal.expect(shown)
    terminal.type("y\n")
    terminal.finish()
