"""--jit-cache: what carries over from test to test, and what never may."""
import os
import re
import shlex
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from harness import build, read_events, wait_until, write

# Stands for a runtime. It loads the compiler that the file ./load names, if there is one. It
# prints the kernel that it finds in its cache, or else makes one with the compiler's name in it.
RUNTIME = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void)
{
    char text[4096] = "", *(*compiler)(void);
    FILE *file = fopen("load", "r");
    if (file && fscanf(file, "%4095s", text) == 1 && !dlopen(text, RTLD_NOW | RTLD_GLOBAL))
        return puts(dlerror()), 2;
    compiler = dlsym(RTLD_DEFAULT, "compiler");
    if (chdir(getenv("HOME")) < 0)
        return 2;
    mkdir(".cache", 0700);
    if ((file = fopen(".cache/kernel", "r")))
        return printf("kept %s", fgets(text, sizeof text, file)) < 0;
    fputs(compiler(), fopen(".cache/kernel", "w"));
    printf("compiled %s", compiler());
}
"""
KERNELS = "~/.cache/pocl/kcache/AB"
PIGLIT = next(Path("/usr/lib").glob("*/piglit/bin/cl-custom-run-simple-kernel"), None)


@pytest.fixture(scope="module")
def runner(start_module_agent):
    return start_module_agent(allow="no-namespaces, landlock", slots=4)


@pytest.fixture
def me(lab, request):
    """Options for a user whom the runner has not met, with the cache on."""
    name = f"user{zlib.crc32(request.node.name.encode())}"
    return ["--identity", lab.user(name), "--jit-cache"]


def adds(name, text="x"):
    return f"mkdir -p {KERNELS} && echo {text} > {KERNELS}/{name}"


def kept(rrun, *options):
    """The files that a test finds in its home, with their text."""
    lines = rrun(*options, "sh", "-c", "cd; grep -R '' . || true").out.split()
    return {Path(path).name: text for path, _, text in (line.partition(":") for line in lines)}


def write_list(path, *scripts):
    return write(path / "tests.txt", "".join(f"sh -c {shlex.quote(each)}\n" for each in scripts))


def compiler(path, name):
    path.unlink(missing_ok=True)
    return build.compile_c(f'char *compiler(void) {{ return "{name}"; }}', path,
                           ["-shared", "-fPIC"])


@pytest.fixture
def runtime(tmp_path):
    return build.compile_c(RUNTIME, tmp_path / "runtime")


@pytest.mark.parametrize("level", ["full", "no-namespaces", "landlock"])
def test_each_stacks_folder_carries_over_and_nothing_else_does(rrun, runner, me, level):
    options = [runner, *me, "--sandbox", level]
    if level == "landlock" and rrun(*options, "true", code=None).code:
        pytest.skip("this kernel's Landlock is too old")
    folders = (".nv/ComputeCache/a .cache/neo_compiler_cache .cache/libsycl_cache .cache/comgr "
               ".cache/mesa_shader_cache .triton/cache/k .cupy/kernel_cache .config .triton/dump")
    rrun(*options, "sh", "-c", f"cd; n=0; for f in {folders}; do "
         "mkdir -p $f; echo x > $f/$((n += 1)); done; echo x > note")
    assert sorted(kept(rrun, *options)) == list("1234567")
    assert kept(rrun, *options, "--jit-cache=no") == {}
    rrun(*options, "--jit-cache=no", "sh", "-c", adds("unasked"))
    rrun(*options, "sh", "-c", "echo y > ~/.cupy/kernel_cache/7; rm -r ~/.nv")
    assert kept(rrun, *options) == {**dict.fromkeys("123456", "x"), "7": "y"}


def test_only_a_pass_adds(rrun, runner, me, tmp_path):
    rrun(runner, *me, "sh", "-c", adds("good"))
    for end in ("exit 1", "exit 77", "kill -SEGV $$"):
        rrun(runner, *me, "sh", "-c", f"{adds('bad')}; {adds('good', 'spoilt')}; {end}", code=None)
    says_fail = """echo 'PIGLIT: {"result": "fail" }'"""
    run = rrun.test(runner, *me, write_list(tmp_path, f"{adds('bad')}; {says_fail}", adds("more")),
                    code=1)
    assert sorted(run.statuses.values()) == ["fail", "pass"]
    assert kept(rrun, runner, *me) == {"good": "x", "more": "x"}


def test_a_process_of_many_cases_adds_only_if_none_fails(rrun, runner, me, tmp_path):
    write(tmp_path / "test_it.py", "import os\n"
          f"def test_good(): assert os.system({adds('good')!r}) == 0\n"
          f"def test_bad(): assert os.system({adds('bad')!r}) != 0\n"
          f"def test_other(): assert os.system({adds('other')!r}) == 0\n")
    options = [runner, *me, "-j1", "--pytest", f"{sys.executable} -m pytest"]
    rrun.test(*options, "pytest:test_it.py", code=1)
    assert "bad" not in kept(rrun, runner, *me)
    rrun.test(*options, "pytest:test_it.py -k 'not bad'")
    assert sorted(kept(rrun, runner, *me)) == ["good", "other"]


@pytest.mark.needs(build.LIT)
def test_lits_tests_get_a_home(rrun, runner, me, tmp_path):
    write(tmp_path / "suite/lit.cfg", "import lit.formats\nconfig.name = 'suite'\n"
          "config.suffixes = ['.test']\nconfig.test_format = lit.formats.ShTest(True)\n")
    write(tmp_path / "suite/a.test", f"RUN: printenv HOME && {adds('by-lit')}\n")
    rrun.test(runner, *me, "--lit", f"{sys.executable} {build.LIT}", "lit:suite")
    assert kept(rrun, runner, *me) == {"by-lit": "x"}


def test_tests_at_once_have_private_views_and_never_mix_an_index_with_other_data(rrun, runner, me):
    rrun(runner, *me, "sh", "-c", f"{adds('index', 0)}; {adds('data', 0)}")
    scripts = (f"{adds('index', 1)}; {adds('one')}",
               f"{adds('index', 2)}; {adds('data', 2)}; {adds('two')}")
    calls = [rrun.start(runner, *me, "sh", "-c", f"{script}; echo ready; read _; ls {KERNELS}",
                        stdin=subprocess.PIPE) for script in scripts]
    for call in calls:
        call.expect("ready")
    assert "one" not in [call.finish(0, b"\n").out for call in calls][1]
    assert kept(rrun, runner, *me) == {"index": "1", "data": "0", "one": "x", "two": "x"}


def test_a_running_test_sees_no_later_addition(rrun, runner, me):
    rrun(runner, *me, "sh", "-c", adds("early"))
    call = rrun.start(runner, *me, "sh", "-c", f"echo ready; read _; ls {KERNELS}",
                      stdin=subprocess.PIPE)
    call.expect("ready")
    rrun(runner, *me, "sh", "-c", adds("late"))
    assert "late" in kept(rrun, runner, *me)
    assert "late" not in call.finish(0, b"\n").out


@pytest.mark.parametrize("root", [False, pytest.param(True, marks=pytest.mark.root)])
def test_only_plain_files_are_kept_and_they_outlast_the_agent(rrun, start_agent, me, root):
    runner = start_agent(root=root)
    rrun(runner, *me, "sh", "-c",
         f"{adds('plain')}; cd {KERNELS}; ln -s {runner.identity} link; mkfifo pipe; mkdir shut; "
         f"chmod 0 shut; cp /bin/true 'a b\nc'; chmod 4555 a*; ln -s {runner.folder} ~/.nv")
    runner.stop()
    runner.start()
    found = rrun(runner, *me, "sh", "-c", f"{KERNELS}/a* && echo y >> {KERNELS}/plain && "
                 "find ~ ! -type d -printf '%m %y %f|'").out
    assert sorted(found.split("|")) == ["", "644 f plain", "755 f a b\nc"]

    runner.stop()
    for about in runner.state.glob("jit-1/*/*/about"):
        about.write_bytes(b"\xff damaged")
    runner.start()
    assert kept(rrun, runner, *me) == {}


def test_users_images_drivers_variables_and_levels_are_kept_apart(rrun, runner, me, lab):
    rrun(runner, *me, "sh", "-c", adds("mine"))
    for other in (["-e", "IGC_ForceOCLSIMDWidth=8"], ["--profile", "bindless"],
                  ["--image", "caller"], ["--sandbox", "no-namespaces"]):
        assert kept(rrun, runner, *me, *other) == {}, other
    assert kept(rrun, runner, "--identity", lab.user("a-stranger"), "--jit-cache") == {}
    assert kept(rrun, runner, *me, "-e", "BUILD_NUMBER=2") == {"mine": "x"}


def test_a_rebuilt_library_that_is_sent_meets_no_old_kernels(rrun, runner, me, tmp_path, runtime):
    def run(name):
        library = compiler(tmp_path / "libcompiler.so", name)
        return rrun(runner, *me, "-e", f"LD_PRELOAD={library}", runtime).out
    assert [run(name) for name in "aabba"] == [
        "compiled a", "kept a", "compiled b", "kept b", "kept a"]


@pytest.mark.parametrize("remembers", [False, True])
@pytest.mark.parametrize("by_link", [False, True])
def test_nor_does_one_that_is_served_on_demand(rrun, runner, me, tmp_path, runtime, outside,
                                               remembers, by_link):
    write(tmp_path / "load", "./plugins/libcompiler.so")

    def run(number, name):
        path = tmp_path / "plugins/libcompiler.so"
        if by_link:
            compiler(path.with_suffix(f".so.{ord(name)}"), name)
            path.unlink(missing_ok=True)
            path.symlink_to(f"{path.name}.{ord(name)}")
        else:
            compiler(path, name)
        return rrun(runner, *me, "--home", outside / str(remembers or number), runtime).out
    assert [run(*each) for each in enumerate("aabb")] == [
        "compiled a", "kept a", "compiled b", "kept b"]


@pytest.mark.parametrize("path, is_new", [("{}/libcompiler.so", False), ("compiler-{}.so", True)])
def test_a_build_that_could_not_be_foreseen_is_named(rrun, runner, me, tmp_path, runtime, outside,
                                                     path, is_new):
    def run(number, name):
        library = compiler(tmp_path / path.format(name), name)
        if not is_new:
            os.utime(library, (1, 1))
        write(tmp_path / "load", str(library))
        return rrun(runner, *me, "--home", outside / str(number), runtime)
    _, surprised, again = (run(*each) for each in enumerate("abb"))
    assert f"this build of {tmp_path}/{path.format('b')}" in surprised.err
    assert (again.out, again.err) == ("compiled b", "")


@pytest.mark.parametrize("options", [[], ["--send", "tools"], ["--sandbox", "no-namespaces"]])
def test_a_compiler_may_be_a_program_but_a_test_is_none(rrun, runner, me, tmp_path, options):
    def run(number, name):
        write(tmp_path / "tools/ptxas", f"#!/bin/sh\necho {name}\n").chmod(0o755)
        write(tmp_path / "check", f"#!/bin/sh\n# build {number}\nmkdir -p ~/.cache\n"
              "cat ~/.cache/kernel || { echo compiled; tools/ptxas | tee ~/.cache/kernel; }\n"
              ).chmod(0o755)
        return rrun(runner, *me, *options, "sh", "-c", "true;./check").out.split()
    assert [run(*each) for each in enumerate("aabb")] == [
        ["compiled", "a"], ["a"], ["compiled", "b"], ["b"]]


def test_a_suite_of_relinked_tests_stays_warm(rrun, runner, me, tmp_path):
    def run(number):
        for name in "ab":
            write(tmp_path / name, f"#!/bin/sh\n{adds(name, number)}\n").chmod(0o755)
        return rrun.test(runner, *me, write(tmp_path / "tests.txt", "./a\n./b\n")).results
    run(0)
    assert all(result["warm"] for number in (1, 2) for result in run(number))


def test_an_upgrade_of_the_runners_driver_starts_afresh(rrun, start_agent, lab, me):
    folder = lab.new_folder("driver-")
    compiler(folder / "libigc.so.2", "old")
    runner = start_agent(config=f"[env]\nLD_LIBRARY_PATH = {folder}\n")
    rrun(runner, *me, "sh", "-c", adds("old"))
    assert kept(rrun, runner, *me) == {"old": "x"}
    compiler(folder / "libigc.so.2", "new")
    assert kept(rrun, runner, *me) == {}


def test_its_size_is_bounded(rrun, start_agent, me):
    runner = start_agent(jit_cache_size="1M")

    def fill(cache, size):
        return rrun(runner, *me, "-e", f"POCL_N={cache}", "sh", "-c",
                    f"mkdir -p {KERNELS}; cd {KERNELS}; ls; truncate -s {size} $(ls | wc -l)")

    def total():
        sizes = rrun.tool("find", runner.state, "-size", "300k", "-printf", "%i\n", code=None).out
        return len(set(sizes.split())) * 300 * 1024
    assert "--jit-cache kept none of its files: it left over 512" in fill(0, "1T").err
    for cache in range(5):
        fill(cache, "300K")
    wait_until(lambda: 0 < total() < 2 ** 20, "the oldest caches to go")
    assert [fill(cache, 0).out for cache in (4, 0)] == ["0\n", ""]
    fill(4, "300K")
    assert fill(4, 0).out == ""


def test_a_warm_failure_says_so_and_runs_again_warm_or_cold(rrun, runner, me, tmp_path):
    tests = write_list(tmp_path, f"test ! -e {KERNELS}/stale && {adds('stale')}")
    [cold] = rrun.test(runner, *me, tests).results
    assert "warm" not in cold
    [result] = rrun.test(runner, *me, tests, code=1).results
    assert result["warm"] and "--jit-cache=no" in result["notes"][0]
    job = [*me[:2], f"{result['job']}@{runner.url}"]
    assert "kernel cache: warm" in rrun("show", *job).out
    rrun("repro", *job, code=1)
    rrun("repro", "--jit-cache=no", *job)
    cold_job = f"{cold['job']}@{runner.url}"
    assert "--jit-cache" not in rrun("repro", *me[:2], cold_job).err
    rrun("repro", *me, cold_job, code=1)
    assert re.search("kernel cache.*cold.*warm", rrun("diff", cold_job, *job, code=None).out, re.S)
    rrun("repro", *job, "--", "-c", adds("by-repro"))
    assert kept(rrun, runner, *me) == {"stale": "x"}


def test_hunt_bisect_and_minimize_keep_a_record_as_warm_as_it_was(rrun, runner, me):
    def job(*options, code):
        run = rrun(runner, *me, "--json", "-", *options, "sh", "-c",
                   f"test ! -e {KERNELS}/stale -o $V -lt 2 && {adds('stale')}", code=code)
        return f"{read_events(run.out, 'result')[0]['job']}@{runner.url}"

    def events(kind, command, *arguments, code=0):
        return read_events(rrun(command, *me[:2], "--json", "-", *arguments, code=code).out, kind)
    cold, warm = job("-eV=2", "-eW=1", code=0), job("-eV=2", code=1)
    for arguments, failures in (([warm], 3), (["--jit-cache=no", warm], 0), ([cold], 0)):
        [cell] = events("cell", "hunt", "-n", 3, *arguments, code=int(failures > 0))
        assert cell["failures"] == failures
    [found] = events("bisect", "bisect", *(f"--vary=V={n}" for n in range(4)), warm)
    assert found["first_bad"] == "V=2"
    [cause] = events("cause", "diff", "--minimize", "-n", 1, cold, warm)
    assert cause["name"] == "kernel cache"


def test_minimize_blames_a_rebuilt_library_although_both_jobs_were_warm(rrun, runner, me, tmp_path,
                                                                        runtime):
    def job(name):
        library = compiler(tmp_path / "libcompiler.so", name)
        for want, code in (("compiled", 0), ("a$", int(name != "a"))):
            run = rrun(runner, *me, "--json", "-", "--send", library, "-e", f"WANT={want}", "sh",
                       "-c", './runtime | grep "$WANT"', code=code)
        [result] = read_events(run.out, "result")
        assert result["warm"]
        return f"{result['job']}@{runner.url}"
    write(tmp_path / "load", "./libcompiler.so")
    run = rrun("diff", *me[:2], "--json", "-", "--minimize", "-n", 1, job("a"), job("b"))
    assert [each["name"] for each in read_events(run.out, "cause")] == [
        f"{tmp_path}/libcompiler.so"]


def test_a_suite_that_compiled_names_the_option(rrun, runner, me, tmp_path):
    hint = "PoCL compiled kernels from scratch; --jit-cache"
    tests = write_list(tmp_path, adds("a"), adds("b"))
    assert rrun.test(runner, tests).err.count(hint) == 1
    assert hint not in rrun.test(runner, *me, tests).err
    tests = write_list(tmp_path, "mkdir -p ~/.cache/pip/a; touch ~/.cache/pip/a/b")
    assert "--jit-cache" not in rrun.test(runner, tests).err


@pytest.mark.skipif(not PIGLIT, reason="piglit is not installed")
@pytest.mark.needs("/etc/OpenCL/vendors/pocl.icd")
def test_pocl_finds_its_kernels_again(rrun, runner, me):
    first, second = (rrun(runner, *me, "-e", "POCL_DEBUG=llvm", PIGLIT) for _ in range(2))
    assert '"result": "pass"' in first.out and '"result": "pass"' in second.out
    assert "llvm_codegen" in first.err and "llvm_codegen" not in second.err
