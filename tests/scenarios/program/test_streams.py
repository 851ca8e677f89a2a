"""A program's arguments, streams and exit status are what they would be here."""
import os
import random
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness import descendants, find_processes, wait_until, write

EVERY_BYTE = bytes(range(256))


def test_rrun_adds_nothing_to_the_output(rrun, via):
    run = rrun(*via, "sh", "-c", "printf out; printf err >&2")
    assert (run.stdout, run.stderr) == (b"out", b"err")


@pytest.mark.parametrize("code", [1, 77, 124, 125, 126, 127, 143, 255])
def test_the_exit_code_is_the_programs(rrun, agent, code):
    assert rrun(agent, "sh", "-c", f"exit {code}", code=code).stderr == b""


@pytest.mark.parametrize("name", ["TERM", "KILL", "ABRT", "SEGV", "FPE", "PIPE", "INT", "XFSZ"])
def test_rrun_dies_by_the_programs_signal(rrun, agent, name):
    run = rrun(agent, "-q", "sh", "-c", f"echo last; kill -{name} $$",
               code=-signal.Signals[f"SIG{name}"])
    assert (run.stdout, run.stderr) == (b"last\n", b"")


def test_dying_by_a_signal_leaves_no_core_of_rrun(rrun, agent, tmp_path):
    call = shlex.join(rrun.command(agent, "sh", "-c", "kill -SEGV $$"))
    process = rrun.start_tool("sh", "-c", f"ulimit -c $(ulimit -Hc); exec {call}")
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert (ended.si_code, ended.si_status) == (os.CLD_KILLED, signal.SIGSEGV)


def test_arguments_keep_their_bytes(rrun, via):
    words = [b"", b"a\nb", b"'", b'"', b"$HOME", b"*", b" ", b"\\", b"--", b"-H", b"--help",
             EVERY_BYTE[1:], b"x" * 100_000, b""]
    assert rrun(*via, "printf", r"%s\0", *words).stdout == b"".join(w + b"\0" for w in words)


def test_many_arguments(rrun, agent):
    assert rrun(agent, "sh", "-c", "echo $#", "sh", *range(20_000)).out == "20000\n"


def test_a_program_keeps_its_name_and_folder(rrun, agent, compile_c, tmp_path):
    compile_c("""
        #include <stdio.h>
        #include <unistd.h>
        int main(int argc, char **argv) { printf("%s %s", argv[0], getcwd(0, 0)); }
        """, "bin/probe")
    assert rrun(agent, "./bin/../bin/probe").out == f"./bin/../bin/probe {tmp_path}"
    assert rrun(agent, "probe", env={"PATH": tmp_path / "bin"}).out == f"probe {tmp_path}"


def test_a_program_may_share_a_commands_name(rrun, agent):
    assert "--" in rrun(agent, "test", "-d", "/usr", code=125).err
    rrun("--", "test", "-f", "/usr", code=1)


def test_binary_data_goes_both_ways_at_once(rrun, via):
    data = EVERY_BYTE + random.Random(1).randbytes(5_000_000)
    run = rrun(*via, "tee", "/dev/stderr", input=data)
    assert run.stdout == data and run.stderr == data


@pytest.mark.parametrize("sink", ["| cat", "> log; cat log", ">> log; cat log"])
def test_merged_streams_keep_their_order(rrun, via, sink):
    call = shlex.join(rrun.command(
        *via, "sh", "-c", "i=0; while [ $i -lt 500 ]; do echo o$i; echo e$i >&2; i=$((i+1)); done"))
    out = rrun.tool("sh", "-c", f"{{ {call} 2>&1; }} {sink}").out
    assert out == "".join(f"o{i}\ne{i}\n" for i in range(500))


def test_input_ends_when_the_callers_does(rrun, via):
    assert rrun(*via, "cat", input="1234").out == "1234"
    assert rrun(*via, "cat").out == ""


def test_input_may_be_a_file(rrun, via, tmp_path):
    with open(write(tmp_path / "input", "skipped\nkept\n"), "rb", buffering=0) as file:
        file.seek(8)
        assert rrun(*via, "cat", stdin=file).out == "kept\n"


def test_input_that_stays_open_does_not_hold_rrun(rrun, via):
    process = rrun.start(*via, "echo", "done", stdin=subprocess.PIPE)
    process.stdin.write(b"never read")
    assert process.wait(60) == 0
    assert process.stdout.read() == b"done\n"


def test_endless_input_that_is_not_read(rrun, via):
    with open("/dev/zero") as zeros:
        assert rrun(*via, "head", "-c", "3", stdin=zeros).stdout == b"\0\0\0"


def test_closed_streams_do_no_harm(rrun, agent):
    call = shlex.join(rrun.command(agent, "sh", "-c", "cat; echo lost >&2; echo kept"))
    assert rrun.tool("sh", "-c", f"{call} <&- 2>&-").out == "kept\n"


def test_the_callers_descriptors_stay_blocking(rrun, via):
    (input_fd, feed_fd), (drain_fd, output_fd) = os.pipe(), os.pipe()
    process = rrun.start(*via, "sh", "-c", "echo up; read line", stdin=input_fd, stdout=output_fd)
    assert os.read(drain_fd, 3) == b"up\n"
    during = os.get_blocking(input_fd), os.get_blocking(output_fd)
    os.write(feed_fd, b"\n")
    process.finish()
    for fd in (input_fd, feed_fd, drain_fd, output_fd):
        os.close(fd)
    assert during == (True, True)


def test_a_dialogue_is_live(rrun, via):
    process = rrun.start(*via, "sh", "-c", 'printf "name? "; read n; printf "hi $n" >&2; read n',
                         stdin=subprocess.PIPE)
    process.expect("name? ")
    process.stdin.write(b"you\n")
    process.expect("hi you", "stderr")
    process.finish(input=b"\n")


def test_a_reader_that_leaves_gives_sigpipe(rrun, via):
    process = rrun.start(*via, "yes")
    process.expect("y\n")
    process.stdout.close()
    assert process.wait(60) == -signal.SIGPIPE
    assert process.stderr.read() == b""


def test_output_that_cannot_be_stored_is_no_pass(rrun, via):
    with open("/dev/full", "w") as full:
        run = rrun(*via, "echo", "lost", stdout=full, code=125)
    assert "No space left" in run.err


def test_a_stalled_stdout_holds_up_neither_stderr_nor_signals(rrun, via):
    process = rrun.start(*via, "sh", "-c",
                         "trap 'echo heard >&2' USR1; yes & echo up >&2; while :; do wait; done")
    process.expect("up", "stderr")
    wait_until_stalled(wait_until(lambda: find_processes("yes"), "the writer")[0])
    process.send_signal(signal.SIGUSR1)
    process.expect("heard", "stderr")


def wait_until_stalled(pid):
    """Waits until the process has written nothing over many polls. Returns how much it wrote."""
    counts = []

    def has_stalled():
        counts.append(int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1]))
        return counts[-1] and counts[-11:].count(counts[-1]) == 11
    wait_until(has_stalled, "the writer to stall")
    return counts[-1]


def peak_memory_bytes(pid):
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


@pytest.mark.unsanitized("its allocator holds on to freed memory")
def test_a_gigabyte_to_a_slow_reader_is_whole_and_takes_little_memory(rrun, start_agent):
    size, runner = 1 << 30, start_agent()
    process = rrun.start(runner, "sh", "-c", f"head -c {size} /dev/zero; echo last; read line",
                         stdin=subprocess.PIPE)
    assert wait_until_stalled(wait_until(lambda: find_processes("/dev/zero"))[0]) < 64 << 20
    tail = rrun.start_tool("sh", "-c", f"head -c {size + 5} | tail -c 5", stdin=process.stdout)
    assert tail.finish().out == "last\n"
    assert max(map(peak_memory_bytes, descendants(os.getpid()))) < 64 << 20
    assert process.finish(input=b"\n").stdout == b""
