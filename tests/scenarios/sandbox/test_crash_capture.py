"""What the sandbox learns from a crash or a hang, and that watching changes no verdict."""
import platform
import re
import signal
import struct

import pytest

from harness import SOURCE, program, write

MISHAP = program("mishap")
WILD_LINE = 1 + [line.endswith("/* the wild write */") for line in
                 (SOURCE / "tests/programs/mishap.c").read_text().splitlines()].index(True)
BREAKPOINT = {"x86_64": 'asm("int3")', "aarch64": 'asm("brk 0xf000")'}[platform.machine()]
LEAKS_IF_ASKED = """
    #include <pthread.h>
    #include <stdlib.h>
    #include <unistd.h>
    void *idle(void *unused) { pause(); return unused; }
    void *volatile last;
    int main(int argc, char **argv)
    {
        pthread_t thread;
        for (int i = 0; i < 10 * (argc - 1); i++)
            last = malloc(8);
        return pthread_create(&thread, NULL, idle, NULL);
    }
    """


def functions(run):
    """The functions of the report's frames that lie in the payload."""
    return re.findall(r"#\d+ +(\S+) \(mishap\+", run.err)


@pytest.mark.parametrize("level", ["full", "landlock", "no-namespaces", "off"])
def test_a_crash_is_explained(rrun, lenient, level):
    run = rrun(lenient, "--sandbox", level, MISHAP, "segv", code=-signal.SIGSEGV)
    assert run.out == ""
    for fact in ["address not mapped", "0x1230", f"mishap.c:{WILD_LINE}\n", "still in the buffer"]:
        assert fact in run.err
    assert functions(run)[:3] == ["write_wild", "segv", "main"]
    assert "while exiting" not in run.err


@pytest.mark.parametrize("way, number, says, innermost", [
    ("calls_null", signal.SIGSEGV, "address not mapped", ["calls_null", "main"]),
    ("overflows", signal.SIGSEGV, "stack overflow", ["overflows", "overflows"]),
    ("exits_badly", signal.SIGABRT, "while exiting", ["abort_at_exit"]),
    ("thread_crashes", signal.SIGSEGV, "worker", ["write_wild", "crash_thread"]),
    ("thread_crashes_at_exit", signal.SIGSEGV, "while exiting", ["write_wild", "crash_thread"]),
    ("handler_raises_again", signal.SIGSEGV, "0x1230", ["raise_again", "write_wild"]),
    ("storm_then_segv", signal.SIGSEGV, "0x1230", ["write_wild", "storm_then_segv"]),
    ("storm_then_abort", signal.SIGABRT, "by the process itself", ["aborts", "storm_then_abort"]),
    ("breaks", signal.SIGTRAP, "SIGTRAP", ["breaks", "main"]),
])
def test_each_kind_of_crash(rrun, agent, way, number, says, innermost):
    run = rrun(agent, MISHAP, way, code=-number)
    assert says in run.err
    assert functions(run)[:len(innermost)] == innermost


def test_a_childs_crash_is_explained_if_the_test_fails(rrun, agent):
    run = rrun(agent, "sh", "-c", '"$0" segv; yes | head -1; exit 3', MISHAP, code=3)
    assert functions(run)[:2] == ["write_wild", "segv"]
    assert "SIGPIPE" not in run.err


def test_a_broken_pipe_is_explained_unless_it_is_the_tests_output(rrun, agent, compile_c):
    flood = rrun.start(agent, "yes")
    flood.expect("y\n")
    flood.stdout.close()
    assert (flood.stderr.read(), flood.wait()) == (b"", -signal.SIGPIPE)
    own_pipe = """#include <unistd.h>
        int main(void) { int ends[2]; pipe(ends); close(ends[0]); write(ends[1], "", 1); }"""
    assert "no reader" in rrun(agent, compile_c(own_pipe), code=-signal.SIGPIPE).err


def test_a_signals_sender_is_named(rrun, agent):
    run = rrun(agent, "sh", "-c", "sh -c 'kill -USR1 $PPID; exec sleep 600'", code=-signal.SIGUSR1)
    assert re.search(r"sent by process \d+", run.err)


def test_the_last_crash_outlives_many_death_tests(rrun, agent):
    run = rrun(agent, "sh", "-c", '"$0" death_tests; exec "$0" calls_null', MISHAP,
               code=-signal.SIGSEGV)
    assert "calls_null" in functions(run)


def test_a_stripped_static_program_gives_up_its_buffer(rrun, agent, compile_c):
    source = '#include <stdio.h>\n#include <stdlib.h>\nint main() { printf("kept"); abort(); }'
    run = rrun(agent, compile_c(source, "bare", "-static", "-s"), code=-signal.SIGABRT)
    assert "kept" in run.err
    assert "bare+0x" in run.err


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=pytest.mark.needs(name))
                                      for name in ["g++", "clang++"]])
def test_optimised_cxx_has_its_names_and_inlined_calls(rrun, agent, compile_c, compiler):
    source = """namespace gpu {
        __attribute__((always_inline)) inline void poke(long at) { *(volatile int *)at = 1; }
        __attribute__((noinline)) int submit(long at) { poke(at); return at; }
        }
        int main(int argc, char **) { return gpu::submit(argc) + 1; }"""
    test = compile_c(source, "inlined", "-O2", "-g", compiler=compiler)
    run = rrun(agent, test, code=-signal.SIGSEGV)
    assert re.search(r"gpu::poke\(long\).*:2\b.*\n.*gpu::submit\(long\).*:3\n.* main .*:5\n",
                     run.err)


def test_a_damaged_program_file_changes_nothing_but_the_stack(rrun, agent, tmp_path):
    image = bytearray(MISHAP.read_bytes())
    [sections] = struct.unpack_from("<Q", image, 0x28)
    image[sections:] = b"\xfe" * (len(image) - sections)
    run = rrun(agent, write(tmp_path / "damaged", bytes(image), mode=0o755), "segv",
               code=-signal.SIGSEGV)
    assert "0x1230" in run.err
    assert "damaged+0x" in run.err


def test_a_timeout_shows_each_thread(rrun, agent):
    run = rrun(agent, "--timeout", "1", MISHAP, "hangs", code=124)
    assert {"hangs", "spin"} <= set(functions(run)), run.err
    assert re.search("spinner.*running", run.err)
    assert "before the hang" in run.err


def test_a_timeout_shows_a_thread_that_cannot_be_stopped(rrun, agent):
    run = rrun(agent, "--timeout", "1", MISHAP, "sleeps_uninterruptibly", code=124)
    assert "sleeping uninterruptibly" in run.err
    assert functions(run)[0] == "sleeps_uninterruptibly"


@pytest.mark.parametrize("way", ["storm", "death_tests", "stops_and_continues",
                                 "waits_through_ignored_signals", "calls_under_a_timer",
                                 "times_out_through_ignored_signals"])
def test_signals_that_a_test_expects_stay_invisible(rrun, agent, way):
    rrun.tool(MISHAP, way)
    assert "SIG" not in rrun(agent, MISHAP, way).err


def test_it_can_be_switched_off(rrun, agent):
    assert rrun(agent, MISHAP, "tells_if_traced").out == "traced\n"
    assert rrun(agent, "--no-evidence", MISHAP, "tells_if_traced").out == "free\n"
    assert not functions(rrun(agent, "--no-evidence", MISHAP, "segv", code=-signal.SIGSEGV))


@pytest.mark.parametrize("level", ["full", "off"])
def test_leak_sanitizer_works_below_a_wrapper(rrun, lenient, compile_c, level):
    test = compile_c(LEAKS_IF_ASKED, "sanitized", "-fsanitize=address", "-pthread")
    options = [lenient, "--sandbox", level]
    assert "Sanitizer" not in rrun(*options, test).err
    run = rrun(*options, "sh", "-c", '"$0" && "$0" leak; "$1" segv', test, MISHAP, code=139)
    assert run.err.count("LeakSanitizer: detected memory leaks") == 1
    assert "write_wild" in functions(run)


@pytest.mark.needs("gdb")
def test_a_debugger_can_start_and_attach(rrun, agent):
    script = """gdb -nx -batch -ex run --args "$0" segv
                sleep 600 & gdb -nx -batch -readnever -p $! -ex kill"""
    run = rrun(agent, "sh", "-c", script, MISHAP)
    assert "Program received signal SIGSEGV" in run.out
    assert "killed]" in run.out


@pytest.mark.needs("g++", "/usr/include/doctest/doctest.h")
def test_doctest_does_not_take_the_watcher_for_a_debugger(rrun, agent, compile_c):
    source = """#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
        #include <doctest/doctest.h>
        TEST_CASE("checks") { CHECK(1 == 2); CHECK(2 == 3); }
        TEST_CASE("traps" * doctest::skip()) { CHECK(1 == 2); DOCTEST_BREAK_INTO_DEBUGGER(); }"""
    test = compile_c(source, "checks", compiler="g++")
    assert rrun(agent, test, code=1).out == rrun.tool(test, code=1).out
    rrun(agent, test, "--no-skip", code=-signal.SIGTRAP)


BREAKS_FOR_A_DEBUGGER = """
    #include <csignal>
    #include <fstream>
    #include <string>
    static bool is_debugged()
    {
        std::ifstream status("/proc/self/status");
        for (std::string line; std::getline(status, line);)
            if (line.compare(0, sizeof LABEL - 1, LABEL) == 0)
                return line[sizeof LABEL - 1] != '0';
        return false;
    }
    int main(int argc, char **argv)
    {
        if (is_debugged())
            BREAK;
        if (is_debugged())
            BREAK;
        if (argc > 2)
            BREAK;
        return argv[1][0] - '0';
    }
    """


@pytest.mark.needs("g++")
@pytest.mark.parametrize("instruction", [BREAKPOINT, "raise(SIGTRAP)"])
def test_any_breakpoint_for_a_debugger_is_skipped(rrun, agent, compile_c, instruction):
    """Catch2's --break works like this program."""
    test = compile_c(BREAKS_FOR_A_DEBUGGER, "checks", f"-DBREAK={instruction}", "-O2",
                     r'-DLABEL="TracerPid:\t"', compiler="g++")
    assert rrun(agent, test, "1", code=1).err == ""
    assert "skipped a breakpoint" in rrun(agent, test, "0").err
    rrun(agent, test, "0", "and one of its own", code=-signal.SIGTRAP)


@pytest.mark.needs("g++", "/usr/include/doctest/doctest.h")
@pytest.mark.parametrize("options", [["--batch=1"], ["--batch=9"], ["--batch=9", "--core"]])
def test_a_suite_takes_no_pass_that_a_skipped_breakpoint_gave(rrun, agent, compile_c, options):
    doctests = compile_c("""#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
        #include <doctest/doctest.h>
        using doctest::detail::isDebuggerActive;
        TEST_CASE("passes") {}
        TEST_CASE("breaks if debugged") { if (isDebuggerActive()) DOCTEST_BREAK_INTO_DEBUGGER(); }
        TEST_CASE("warns") { WARN(1 == 2); }
        TEST_CASE("traps") { isDebuggerActive(); DOCTEST_BREAK_INTO_DEBUGGER(); }""",
                         "checks", compiler="g++")
    rrun.tool(doctests, "--test-case=traps", code=-signal.SIGTRAP)
    run = rrun.test(agent, "--cases", *options, doctests, code=1)
    assert {name.rpartition("/")[2]: status for name, status in run.statuses.items()} == {
        "passes": "pass", "breaks if debugged": "pass", "warns": "pass", "traps": "crash"}


@pytest.mark.needs("g++")
def test_reading_other_lines_of_its_status_excuses_no_breakpoint(rrun, agent, compile_c):
    test = compile_c(BREAKS_FOR_A_DEBUGGER, "checks", "-DBREAK=raise(SIGTRAP)",
                     r'-DLABEL="Threads:\t"', compiler="g++")
    rrun(agent, test, "0", code=-signal.SIGTRAP)


def test_a_copy_of_the_line_from_an_earlier_reading_excuses_no_breakpoint(rrun, agent, compile_c):
    test = compile_c(r"""
        #include <signal.h>
        #include <stdio.h>
        #include <string.h>
        int main(void)
        {
            char line[64], other[64];
            FILE *file = fopen("/proc/self/status", "r");
            while (fgets(line, sizeof line, file) && !strstr(line, "TracerPid"))
                continue;
            fclose(file);
            fgets(other, sizeof other, fopen("/proc/self/limits", "r"));
            return raise(SIGTRAP);
        }""", "traps")
    rrun.tool(test, code=-signal.SIGTRAP)
    rrun(agent, test, code=-signal.SIGTRAP)
