"""Tests with many signals or threads run untraced, cannot tell, and still leave a stack."""
import platform
import re
import signal

import pytest

from harness import SOURCE, program

MISHAP = program("mishap")
needs_tripwire = pytest.mark.skipif(platform.machine() != "x86_64",
                                    reason="only on x86-64 is a storm like this one left untraced")


def functions(run):
    return re.findall(r"#\d+ +(\S+) \(mishap\+", run.err)


@needs_tripwire
@pytest.mark.parametrize("storm", ["free_by_timer", "free_by_threads"])
@pytest.mark.parametrize("ways, code, says, innermost", [
    ("segv", -signal.SIGSEGV, "address not mapped, fault address 0x1230", "write_wild"),
    ("thread_crashes", -signal.SIGSEGV, "worker", "write_wild"),
    ("aborts", -signal.SIGABRT, "by the process itself", "aborts"),
    ("dies_while_suspended", -signal.SIGILL, "SIGILL", "dies_while_suspended"),
    ("breaks", -signal.SIGTRAP, "breakpoint instruction", "breaks"),
    ("handler_raises_again", -signal.SIGSEGV, "SIGSEGV", "raise_again"),
    ("handles_once segv", -signal.SIGSEGV, "still in the buffer", "write_wild"),
    ("starts_crashing_child", 3, "child process mishap died by SIGSEGV", "write_wild"),
])
def test_a_crash_in_a_storm_has_its_stack(rrun, agent, storm, ways, code, says, innermost):
    run = rrun(agent, MISHAP, storm, *ways.split(), code=code)
    assert says in run.err
    assert functions(run)[0] == innermost


@needs_tripwire
@pytest.mark.parametrize("level", ["full", "off"])
def test_a_crash_after_a_driver_has_removed_its_handler(rrun, lenient, level):
    run = rrun(lenient, "--sandbox", level, MISHAP, "free_by_faults", "resets_handler", "segv",
               code=-signal.SIGSEGV)
    assert functions(run)[:2] == ["write_wild", "segv"]


@needs_tripwire
def test_an_overflow_leaves_the_handler_no_room_and_is_still_a_crash(rrun, agent):
    assert "SIGSEGV" in rrun(agent, MISHAP, "free_by_timer", "overflows", code=-signal.SIGSEGV).err


def test_a_test_with_its_own_filter_is_made_to_call_nothing(rrun, agent):
    run = rrun(agent, MISHAP, "filters_itself", "free_by_raising", "renames", "aborts",
               code=-signal.SIGABRT)
    assert functions(run)[0] == "aborts"


@needs_tripwire
def test_a_static_program_in_a_storm(rrun, agent, compile_c):
    test = compile_c((SOURCE / "tests/programs/mishap.c").read_text(), "mishap", "-static")
    run = rrun(agent, test, "free_by_timer", "sees_default_actions", "renames", "segv",
               code=-signal.SIGSEGV)
    assert functions(run)[:2] == ["write_wild", "segv"]


@pytest.mark.parametrize("storm", [
    *(pytest.param(f"free_by_{way}", marks=needs_tripwire)
      for way in ["timer", "restarting_timer", "threads", "ignored_timer"]), "free_by_raising"])
def test_a_storm_changes_nothing_that_the_test_sees(rrun, agent, storm):
    ways = [storm, "sees_default_actions", "renames"]
    rrun.tool(MISHAP, *ways)
    assert rrun(agent, MISHAP, *ways).err == ""


@needs_tripwire
def test_a_timeout_in_a_storm_shows_each_thread(rrun, agent):
    run = rrun(agent, "--timeout", "1", MISHAP, "free_by_timer", "hangs", code=124)
    assert functions(run)


def test_setting_a_fault_handler_does_not_wait_for_the_sandbox(rrun, agent, compile_c):
    source = """#include <signal.h>
        #include <sys/resource.h>
        int main(void)
        {
            struct rusage usage;
            for (int i = 0; i < 5000; i++)
                signal(i % 2 ? SIGSEGV : SIGBUS, SIG_DFL);
            return getrusage(RUSAGE_SELF, &usage) || usage.ru_nvcsw > 1000;
        }"""
    rrun(agent, compile_c(source))
