"""Signals, sanitizers, debuggers and crashes while paths are followed, and what is not served."""
import re
from pathlib import Path

import pytest

from harness import write

PYTHON = ["/usr/bin/python3", "-IS"]
WITH_AND_WITHOUT_MOUNTS = pytest.mark.parametrize("runner", ["full", "landlock"], indirect=True)
TICKING = """#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static volatile int ticks;
static void on_tick(int number) { ticks++; }
int main(void) {
    struct stat info;
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 300 }, { 0, 300 } }, NULL);
    for (int i = 0; i < 100 || ticks < 600; i++)
        if (mkdir("/tmp/made", 0700) || chdir("/tmp/made") || stat(DATA, &info) || chdir("/")
            || close(open("/tmp/made/new", O_CREAT | O_EXCL, 0600)) || close(open(DATA, O_RDONLY))
            || rename("/tmp/made/new", "/tmp/made/old") || unlink("/tmp/made/old")
            || rmdir("/tmp/made"))
            return perror("a call failed"), 1;
}"""
READER = """#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    char *text = calloc(99, 1);
    fgets(text, 99, fopen(DATA, "r"));
    printf("%s says %s", words[0], text);
    if (count > 1)
        *(volatile int *)0 = 1;
    fflush(stdout);
    text = 0;
}"""

# As a goroutine does, it runs on a small stack that has other data below it.
SMALL_STACK = """#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
static char memory[1 << 17], *words[5002], *folder;
static void work(void) {
    if (!vfork()) {
        execv(words[0], words);
        _exit(1);
    }
    wait(NULL);
    printf("%d\\n", chdir(folder));
}
int main(int count, char **given) {
    ucontext_t first, small;
    char *stack = memory + sizeof memory - 16384;
    folder = given[1];
    for (int i = 0; i <= 5000; i++)
        words[i] = "./count";
    getcontext(&small);
    small.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = 16384 };
    small.uc_link = &first;
    makecontext(&small, work, 0);
    swapcontext(&first, &small);
    return memcmp(memory, memory + 1, stack - memory - 1) != 0;
}"""


@pytest.fixture
def data(rrun):
    path = write(rrun.cwd / "data/golden", "golden\n")
    return f'-DDATA="{path}"'


@WITH_AND_WITHOUT_MOUNTS
def test_signals_neither_fail_a_call_nor_make_it_twice(rrun, runner, compile_c, data):
    rrun(*runner.options, compile_c(TICKING, "ticking", data))


def test_many_arguments_and_long_paths_overflow_no_small_stack(rrun, mountless, compile_c):
    write(rrun.cwd / "count", "#!/bin/sh\necho $#\n")
    deep = write(rrun.cwd / ("x" * 250) / ("y" * 250) / "file").parent
    run = rrun(*mountless.options, compile_c(SMALL_STACK, "small"), deep)
    assert run.out == "5000\n0\n"


def test_a_signal_still_ends_a_wait_for_a_fifo(rrun, runner):
    script = """import os, signal, sys
os.mkfifo("/tmp/fifo")
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
open("/tmp/fifo")"""
    rrun(*runner.options, *PYTHON, "-c", script, code=7)


@WITH_AND_WITHOUT_MOUNTS
def test_a_sanitizer_finds_its_leak_and_the_line(rrun, runner, compile_c, data):
    program = compile_c(READER, "leaky", data, "-g", "-fsanitize=address")
    run = rrun(*runner.options, program, code=1)
    assert "golden" in run.out and "99 byte(s) leaked" in run.err
    assert "in main " in run.err


@pytest.mark.needs("objcopy")
def test_a_crash_has_its_lines_from_a_file_that_was_never_opened(rrun, runner, compile_c, data):
    program = compile_c(READER, "crashing", data, "-g")
    rrun.tool("objcopy", "--only-keep-debug", program, "crashing.debug")
    rrun.tool("objcopy", "--strip-debug", "--add-gnu-debuglink=crashing.debug", program)
    write(rrun.cwd / "tests.txt", "./crashing now\n")
    run = rrun.test(*runner.options, "tests.txt", code=1)
    assert re.search(r"main .*:8\b", run.out)


@pytest.mark.needs("gdb")
@WITH_AND_WITHOUT_MOUNTS
def test_a_debugger_runs_a_program(rrun, runner, compile_c, data):
    program = compile_c(READER, "debugged", data, "-g")
    run = rrun(*runner.options, "gdb", "-nx", "-batch", "-ex", "break fflush", "-ex", "run", "-ex",
               "backtrace", "-ex", "continue", program)
    assert "in main" in run.out and f"{program} says golden" in run.out


@pytest.mark.needs("strace")
def test_a_traced_program_can_change_files(rrun, mountless):
    old = write(rrun.cwd / "old", "moved\n")
    script = "mkdir $PWD/new && mv $PWD/old $PWD/new/ && echo more >>$PWD/new/old && ./tool"
    write(rrun.cwd / "tool", "#!/bin/sh\nrm -r $PWD/tool\n")
    rrun(*mountless.options, "strace", "-f", "-o", "/dev/null", "sh", "-c", script)
    assert (rrun.cwd / "new/old").read_text() == "moved\nmore\n"
    assert not old.exists() and not (rrun.cwd / "tool").exists()


@pytest.mark.needs("strace")
def test_what_cannot_be_served_is_no_verdict_and_a_suite_moves_it(rrun, mountless, agent):
    command = "strace -o /dev/null sh -c 'echo ran | tee written; cd /tmp || true'"
    write(rrun.cwd / "tests.txt", f"{command}\n")
    run = rrun(*mountless.options, "sh", "-c", command, code=125)
    assert "cannot serve chdir of /tmp to a process that a debugger traces" in run.err
    assert run.out == "ran\n" and not (rrun.cwd / "written").exists()
    assert rrun.test(*mountless.options, "tests.txt", code=None).results[0]["status"] == "lost"

    write(rrun.cwd / "rrun.conf", f"[host weak]\naddress = {mountless.url}\nsandbox = landlock\n"
                                  f"[host full]\naddress = {agent.url}\n")
    run = rrun.test("-H", "weak", "-H", "full", *rrun.command(agent)[3:], "--config=rrun.conf",
                    "--repeat=6", "tests.txt")
    assert {(each["status"], each["host"]) for each in run.results} == {("pass", "full")}
    assert {Path(each["stdout"]).read_text() for each in run.results} == {"ran\n"}


def test_a_process_that_cannot_be_read_is_named_and_never_blamed(rrun, runner):
    write(rrun.cwd / "data")
    script = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.stat({})"
    for path, code in [("'/usr'", 0), ("os.environ['PWD'] + '/data'", 125)]:
        run = rrun(*runner.options, "-e", f"PWD={rrun.cwd}", *PYTHON, "-c", script.format(path),
                   code=code)
        assert "lets nobody read its memory" in run.err
