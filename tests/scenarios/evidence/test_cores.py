"""--core, with gdb as the judge."""
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import linux, write

pytestmark = pytest.mark.needs("gdb")
CRASHES = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
char *heap, *sparse, *kept_out, *large;
static void *crash(void *place)
{
    return (void *)(long)*(volatile int *)place;
}
static char *map(size_t size, const char *text)
{
    return strcpy(mmap(0, size, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), text);
}
int main(int count, char **words)
{
    heap = strdup("on the heap");
    sparse = map(4UL << 30, "at the start");
    strcpy(sparse + (3UL << 30), "far in");
    kept_out = map(4096, "as a driver's");
    *kept_out = 'A';
    madvise(kept_out, 4096, MADV_DONTDUMP);
    if (count > 1)
        large = memset(malloc(32 << 20), 1, 32 << 20);
    pthread_t thread;
    pthread_create(&thread, 0, crash, (void *)0x1230);
    pthread_join(thread, 0);
}
"""


@pytest.fixture
def crashes(compile_c):
    return compile_c(CRASHES, "crashes", "-pthread")


@pytest.fixture(scope="module")
def lenient(start_module_agent):
    return start_module_agent(root=linux.IS_ROOT, allow="landlock, no-namespaces, off")


def ask_gdb(rrun, core, *questions):
    run = rrun.tool("gdb", "-nx", "-batch", "-iex", "set debug-file-directory /nonexistent",
                    *(word for each in questions for word in ("-ex", each)), "./crashes", core,
                    code=None)
    return run.out + run.err


@pytest.mark.parametrize("level", ["full", "landlock", "no-namespaces", "off"])
def test_gdb_opens_the_core_of_a_crash(rrun, lenient, crashes, tmp_path, level):
    run = rrun(lenient, "--core", "--sandbox", level, crashes, code=-signal.SIGSEGV)
    [core] = tmp_path.glob("core*")
    assert re.search(rf"to open its core file: gdb \S+/crashes ./{core.name}\n", run.err)
    assert core.stat().st_mode & 0o777 == 0o600 and core.stat().st_size < 2 << 20
    assert b"As a driver's" not in core.read_bytes()
    said = ask_gdb(rrun, core, "bt", "p heap", "p sparse", "p sparse + (3UL << 30)",
                   "p (int)sparse[1 << 30]", "p $_siginfo._sifields._sigfault.si_addr",
                   "thread 2", "bt")
    for fact in ["SIGSEGV", "crash (place=0x1230)", '"on the heap"', '"at the start"', '"far in"',
                 "$4 = 0\n", "(void *) 0x1230", " in main ("]:
        assert fact in said


def test_a_suite_keeps_the_core_of_the_child_behind_a_wrapper(rrun, agent, crashes, tmp_path):
    write(tmp_path / "tests.txt", "timeout 600 ./crashes\nsh -c './crashes; true'\nfalse\n")
    run = rrun.test(agent, "--core", "tests.txt", code=1)
    [result] = [result for result in run.results if "core" in result]
    assert result["test"].startswith("timeout")
    assert "crash (place=0x1230)" in ask_gdb(rrun, result["core"], "bt")
    assert list(Path(result["core"]).parent.glob("core.*")) == [Path(result["core"])]
    assert "core file" not in rrun("show", agent, result["job"], "--home", tmp_path / "other").out

    core = Path(result["core"])
    moved = shutil.move(core.parents[1], tmp_path / "an artifact")
    rrun("report", moved, "--junit", "junit.xml", "--html", "report.html")
    assert f" '{moved}/logs/{core.name}'\n" in rrun("show", moved, result["job"]).out
    for report in ("junit.xml", "report.html"):
        text = (tmp_path / report).read_text()
        assert f"{moved}/logs/{core.name}" in text and str(core) not in text


def test_the_largest_mapping_is_cut_at_the_limit(rrun, agent, crashes, tmp_path):
    run = rrun(agent, "--core", "--scratch", "8M", crashes, "large", code=-signal.SIGSEGV)
    [core] = tmp_path.glob("core*")
    assert "the core file lacks 24" in run.err and 7 << 20 < core.stat().st_size < 9 << 20
    said = ask_gdb(rrun, core, "bt", "p heap", "p (int)large[0]", "p large[31 << 20]")
    for fact in ["crash (place=0x1230)", "on the heap", "$2 = 1\n", "Cannot access memory"]:
        assert fact in said


def test_a_test_with_a_secret_leaves_no_core(rrun, agent, crashes, tmp_path):
    run = rrun(agent, "--core", "--secret", "TOKEN", crashes, env={"TOKEN": "hunter2hunter2"},
               code=-signal.SIGSEGV)
    assert "no core file: it would hold the value of a --secret" in run.err
    assert not list(tmp_path.glob("core*"))


def test_no_core_without_the_option_or_without_watching(rrun, agent, crashes, tmp_path):
    assert "core file" not in rrun(agent, crashes, code=-signal.SIGSEGV).err
    assert "leave one out" in rrun(agent, "--core", "--no-evidence", crashes, code=None).err
    assert not list(tmp_path.glob("core*"))


def test_a_core_that_cannot_be_written_whole_is_removed(rrun, agent, crashes, tmp_path):
    run = rrun.tool("sh", "-c", "trap '' XFSZ; ulimit -f 8192; exec \"$@\"", "sh",
                    *rrun.command(agent, "--core", crashes, "large"), code=-signal.SIGSEGV)
    assert "no core file: cannot write" in run.err and "File too large" in run.err
    assert not list(tmp_path.glob("core*"))
