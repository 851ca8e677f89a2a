"""The workspace is simply there, and only what a test touches travels."""
import contextlib
import os
import shutil
import signal
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest
from file_tools import caller, contents, fill, is_cached, library, unique

from harness import descendants, find_processes, is_alive, read_events, wait_until, write

pytestmark = pytest.mark.usefixtures("needs_fuse")

PIGLIT = next(Path("/usr/lib").glob("*/piglit"), Path("/usr/lib/piglit"))

PLUGIN_LOADER = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int answer(void) {
    Dl_info self; char path[4096];
    dladdr((void *)answer, &self);
    sprintf(path, "%.*s/libplugin.so", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
            self.dli_fname);
    void *plugin = dlopen(path, RTLD_NOW);
    return plugin ? ((int (*)(void))dlsym(plugin, "plugin"))() : -1;
}"""


def sees(rrun, runner, *paths, options=(), program=("sh",), **keywords):
    """Which of the paths a test can read. They are not among its arguments."""
    script = "".join(f"head -c1 '{path}' >/dev/null 2>&1 && echo '{path}'\n" for path in paths)
    run = rrun(runner, *options, *program, input=script + "exit 0\n", **keywords)
    return [path for path in paths if str(path) in run.out.splitlines()]


def test_only_what_is_touched_travels(rrun, agents):
    for runner in agents:
        texts = {name: unique() for name in ("deep/read", "deep/looked_at", "other", "replaced")}
        fill(rrun.cwd, texts)
        run = rrun(runner, "sh", "-c", "ls -lR >/dev/null; echo > replaced; cat deep/read")
        assert (run.out, run.err) == (texts["deep/read"], "")
        assert [name for name in texts if is_cached(runner, texts[name])] == ["deep/read"]


def test_the_view_is_as_it_is_here(rrun, agent):
    fill(rrun.cwd, {"a b/\xff": "odd", "tool": "#!/bin/sh\necho ran\n", "empty": "",
                    "big": os.urandom(3 << 20), **{f"many/{n}": str(n) for n in range(1200)}})
    (rrun.cwd / "link").symlink_to("a b")
    (rrun.cwd / "dangling").symlink_to("/nowhere")
    shutil.copy("/bin/echo", rrun.cwd / "a b/echo")
    os.utime(rrun.cwd / "empty", ns=(0, 1_500_000_000_123_456_789))
    script = """cat many/7; ! test -e many/x; ./tool; link/echo mapped; cksum big empty link/?
                find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | sort; stat -c%s big dangling"""
    assert rrun(agent, "sh", "-c", script).stdout == rrun.tool("sh", "-c", script).stdout


def test_each_call_sees_the_files_as_they_are_then(rrun, agent):
    script = "cat data/file; ls data"
    for files in ({"file": "one\n", "old": ""}, {"file": "two\n"}, {"file": "six\n", "new": ""}):
        shutil.rmtree(rrun.cwd / "data", ignore_errors=True)
        fill(rrun.cwd / "data", files)
        assert rrun(agent, "sh", "-c", script).out == rrun.tool("sh", "-c", script).out
    (rrun.cwd / "data/file").unlink()
    assert rrun(agent, "sh", "-c", script).out == "new\n"


def test_a_file_that_changes_after_its_listing_is_read_whole(rrun, agent):
    write(rrun.cwd / "data", "short")
    call = rrun.start(agent, "sh", "-c", "ls -l >/dev/null; echo ready; read line; cat data",
                      stdin=subprocess.PIPE)
    call.expect("ready\n")
    write(rrun.cwd / "data", "a good deal longer")
    assert call.finish(0, b"\n").out.endswith("a good deal longer")


@pytest.mark.parametrize("fuse", [True, False])
def test_a_library_loads_a_plugin_beside_it(rrun, agent, plain_agent, compile_c, outside, fuse):
    library(compile_c, outside / "lib/libplugin.so", "plugin", 12)
    needed = library(compile_c, outside / "lib/libhost.so.1.0", source=PLUGIN_LOADER)
    program = caller(compile_c, outside / "bin/program", needed, "-Wl,-rpath,$ORIGIN/../lib")
    assert rrun(agent if fuse else plain_agent, program).out == "12\n"


@pytest.mark.needs(PIGLIT, "/etc/OpenCL/vendors/pocl.icd")
@pytest.mark.unsanitized("nearly all of its time goes to PoCL's compiler")
def test_opencl_finds_its_sources_and_a_cache_that_it_can_write(rrun, agent):
    """With a cache that is read-only, PoCL has no device, and piglit skips and exits with 0."""
    tester = shutil.copy(PIGLIT / "bin/cl-program-tester", rrun.cwd)
    fill(rrun.cwd, {"include/answer.h": "#define ANSWER 42\n",
                    "kernel.cl": '#include "answer.h"\n'
                                 "kernel void answer(global int *out) { *out = ANSWER; }\n",
                    "answer.program_test": f"""
                        [config]
                        program_source_file: kernel.cl
                        build_options: -I {rrun.cwd}/include
                        kernel_name: answer

                        [test]
                        arg_out: 0 buffer int[1] 42
                        """})
    for env in ({}, {"POCL_CACHE_DIR": rrun.cwd / "cache"}):
        options = [f"--env={name}={value}" for name, value in env.items()]
        run = rrun(agent, *options, tester, "answer.program_test")
        assert run.out.splitlines()[-1] == 'PIGLIT: {"result": "pass" }'
    assert any((rrun.cwd / "cache").rglob("answer.so"))


def test_a_cache_folder_carries_over_between_hosts(rrun, agents):
    rrun(agents[0], "sh", "-c", "mkdir -p cache/k && echo built > cache/k/0.bin")
    reader = ["sh", "-c", "cat cache/k/0.bin 2>/dev/null || echo cold"]
    assert [rrun(runner, *reader).out for runner in agents] == ["built\n"] * 2
    shutil.rmtree(rrun.cwd / "cache")
    assert [rrun(runner, *reader).out for runner in agents] == ["cold\n"] * 2


@pytest.mark.parametrize("marker", [".git/HEAD", "rrun.conf", None])
def test_the_project_is_a_root(rrun, agent, outside, marker):
    fill(rrun.cwd, {"top": "", "sub/own": "", **({marker: ""} if marker else {})})
    paths = [rrun.cwd / "sub/own", rrun.cwd / "top", write(outside / "file")]
    assert sees(rrun, agent, *paths, cwd=rrun.cwd / "sub") == paths[:2 if marker else 1]


def test_cmake_trees_prefixes_and_named_folders_are_roots(rrun, agent, compile_c, outside):
    fill(outside, {"source/CMakeLists.txt": "", "prefix/share/data": "", "named/file": "",
                   "build/CMakeCache.txt": f"# x\nCMAKE_HOME_DIRECTORY:INTERNAL={outside}/source\n",
                   "other/file": ""})
    needed = library(compile_c, outside / "prefix/lib/libanswer.so")
    shell = outside / "build/tests/shell"
    shell.parent.mkdir()
    shutil.copy("/bin/sh", shell)
    options = ["--root", outside / "named", "-e", f"LD_PRELOAD={needed}"]
    paths = [outside / name for name in ("source/CMakeLists.txt", "build/CMakeCache.txt",
                                         "prefix/share/data", "named/file", "other/file")]
    assert sees(rrun, agent, *paths, options=options, program=[shell]) == paths[:4]

    script = f"for d in {outside}/*/; do echo > $d/new; done"
    run = rrun(agent, "-v", *options, shell, "-c", script)
    assert sorted(path.parent.name for path in outside.rglob("new")) == ["build", "named", "source"]
    for name in ("build", "source", "prefix", "named"):
        assert f"root {outside}/{name} " in run.err


@pytest.mark.parametrize("beside, is_root", [("libexec", True), ("registry", False)])
def test_an_interpreters_prefix_is_a_root(rrun, agent, outside, beside, is_root):
    data = write(outside / beside / "data")
    shim = write(outside / "bin/shim", "#!/bin/sh\nexec sh\n")
    write(rrun.cwd / "script", f"#!{shim}\n")
    assert sees(rrun, agent, data, program=["./script"]) == [data] * is_root


def test_a_working_folder_in_a_build_tree_brings_its_sources(rrun, agent, outside):
    source = write(outside / "CMakeLists.txt")
    write(rrun.cwd / "CMakeCache.txt", f"# x\nCMAKE_HOME_DIRECTORY:INTERNAL={outside}\n")
    assert sees(rrun, agent, source) == [source]
    source = source.rename(outside / "private")
    assert sees(rrun, agent, source) == []


def test_a_home_folder_is_a_root_only_if_named(rrun, agent):
    private = fill(rrun.home, {".git/HEAD": "", "diary": "", "work/file": ""}) / "diary"
    own = rrun.home / "work/file"
    assert sees(rrun, agent, private, own, cwd=rrun.home) == []
    assert sees(rrun, agent, private, own, cwd=own.parent) == [own]
    assert sees(rrun, agent, private, options=["--root", rrun.home]) == [private]


def test_hidden_files_and_links_out_lead_nowhere(rrun, agent, lab, outside):
    hidden = [".git/config", "sub/.ssh/id", ".env", "a/b/x.key", "secrets/one", "logs/a/b.log",
              "top_only"]
    shown = ["sub/file", ".envrc", "x.keys", "logs/b.txt", "sub/top_only"]
    fill(rrun.cwd, dict.fromkeys(hidden + shown, "x"))
    for name in ("user.pem", "innocent.txt"):
        shutil.copy(lab.user(), rrun.cwd / name)
    (rrun.cwd / "out").symlink_to(write(outside / "file", "x").parent)
    (rrun.cwd / "git").symlink_to(".git")
    options = ["--hide=*.key", "--hide=secrets/", "--hide=logs/**/*.log", "--hide=./top_only"]
    others = ["user.pem", "innocent.txt", "out/file", "git/config"]
    assert sees(rrun, agent, *hidden, *others, *shown, options=options) == shown
    assert "was not sent: it is hidden" in rrun(agent, "cat", ".env", code=1).err


def test_a_failure_names_a_file_outside_the_roots(rrun, agent, outside):
    run = rrun(agent, "sh", "-c", f"cat {write(outside / 'data')}", code=1)
    assert f"may have missed {outside}/data" in run.err and "--root" in run.err


@pytest.mark.root
def test_a_root_in_opt_replaces_the_runners(rrun, agent, outside):
    write(outside / "project/data", "mine\n")
    command = " ".join(rrun.command(agent, "sh", "-c", "'cat data; echo 1 > out'"))
    rrun.tool("unshare", "-m", "sh", "-c",
              f"mount --bind {outside} /opt && cd /opt/project && {command} > {rrun.cwd}/log")
    assert (rrun.cwd / "log").read_text() == "mine\n"
    assert contents(outside / "project") == {"data": "mine\n", "out": "1\n"}


@pytest.mark.root
def test_tests_that_want_one_file_cause_one_transfer(rrun, start_agent):
    runner, size = start_agent(network=True, slots=4), 4 << 20
    write(rrun.cwd / "data", os.urandom(size))
    write(rrun.cwd / "tests.txt", "".join(f"sh -c 'cksum data # {n}'\n" for n in range(6)))
    rrun.test(runner, "tests.txt")
    assert size < runner.network.bytes_received() < 1.5 * size


def test_a_record_has_what_was_opened_looked_at_and_listed(rrun, agent):
    fill(rrun.cwd, {"in/opened": "text\n", "in/looked_at": "12345", "listed/a": "", "listed/b": ""})
    write(rrun.cwd / "tests.txt", "sh -c 'cat in/opened; stat -c%s in/looked_at; ls listed; false'")
    [result] = rrun.test(agent, "tests.txt", code=1).results
    for name in ("in", "listed"):
        shutil.rmtree(rrun.cwd / name)
    assert rrun("repro", agent, result["job"], code=1).out == "text\n5\na\nb\n"


def start_waiting_test(rrun, agent, *options):
    """Gives a stopped rrun whose test waits for a file, and a way to find that test."""
    marker = f"marker-{os.urandom(6).hex()}"
    write(rrun.cwd / "data", "arrived\n")
    call = rrun.start(agent, "--keep=0", *options, "sh", "-c",
                      "trap 'exec cat data $0' USR1; echo ready; sleep 60 & wait", marker)
    call.expect("ready\n")
    call.send_signal(signal.SIGSTOP)
    for pid in set(find_processes(marker)) - {call.pid}:
        os.kill(pid, signal.SIGUSR1)

    def waiting():
        return sorted(set(find_processes(marker)) & set(find_processes("cat")) - {call.pid})

    wait_until(waiting, "the test to open its file")
    return call, waiting


def test_waiting_for_a_file_does_not_count_against_the_timeout(rrun, agent):
    call, waiting = start_waiting_test(rrun, agent, "--timeout=1.5")
    rrun(agent, "--timeout=1.7", "sleep", "60", code=124)
    call.send_signal(signal.SIGCONT)
    assert "arrived" in call.finish(1).out


def test_a_test_that_waits_for_a_file_can_be_killed(rrun, agent):
    call, waiting = start_waiting_test(rrun, agent)
    os.kill(waiting()[0], signal.SIGTERM)
    wait_until(lambda: not waiting(), "the test to die")
    call.send_signal(signal.SIGCONT)
    call.finish(-signal.SIGTERM)


@pytest.mark.parametrize("victim", ["controller", "agent"])
def test_no_test_is_left_hanging_on_a_read(rrun, start_agent, victim):
    runner = start_agent()
    call, waiting = start_waiting_test(rrun, runner)
    (call if victim == "controller" else runner).kill()
    wait_until(lambda: not waiting(), "the test to die")


def test_what_was_touched_is_sent_up_front_next_time(rrun, agent, plain_agent):
    fill(rrun.cwd, {"deep/data": "one\n", "untouched": unique()})
    (rrun.cwd / "link").symlink_to("deep")
    command = ["sh", "-c", "cat link/data"]
    rrun(plain_agent, *command, code=1)
    rrun(agent, *command)
    write(rrun.cwd / "deep/data", "two\n")
    assert rrun(plain_agent, *command).out == "two\n"
    assert not is_cached(plain_agent, (rrun.cwd / "untouched").read_text())
    rrun(plain_agent, "--hide=data", *command, code=1)


def test_a_warm_test_asks_for_nothing(rrun, agent):
    fill(rrun.cwd, {"a/b/data": "x", "c/file": ""})
    marker = f"marker-{os.urandom(6).hex()}"
    script = "trap 'cat a/b/data; ls c; test -e a/none; exec sh -c \"sleep 60; :\" $0-done' " \
             "USR1; echo ready; sleep 60 & wait"
    for is_warm in (False, True):
        call = rrun.start(agent, "--keep=0", "sh", "-c", script, marker)
        call.expect("ready\n")
        if is_warm:
            call.send_signal(signal.SIGSTOP)
        for pid in set(find_processes(marker)) - {call.pid}:
            os.kill(pid, signal.SIGUSR1)
        wait_until(lambda: find_processes(f"{marker}-done"), "the test to get through")
        call.send_signal(signal.SIGCONT)
        call.send_signal(signal.SIGTERM)
        call.finish(-signal.SIGTERM)


def test_damaged_bytes_are_not_kept_for_the_next_attempt(rrun, start_agent):
    runner, marker = start_agent(slots=1), f"marker-{os.urandom(6).hex()}"
    write(rrun.cwd / "data", "right\n")
    write(rrun.cwd / "test", f"#!/bin/sh\nexec 3<data\nsh -c 'kill -STOP $$' {marker}\ncat <&3\n")
    call, seen = rrun.start("test", runner, "--json=-", "./test"), set()

    def resume_each_attempt():
        for pid in set(find_processes(marker)) - seen:
            if ") T " not in Path(f"/proc/{pid}/stat").read_text().upper():
                continue
            if not seen:
                [cached] = (runner.state / "objects").glob(sha256(b"right\n").hexdigest() + "-*")
                cached.write_text("wrong\n")
            seen.add(pid)
            os.kill(pid, signal.SIGCONT)
        return len(seen) == 2

    wait_until(resume_each_attempt, "a second attempt")
    [result] = read_events(call.finish(0).out, "result")
    assert Path(result["stdout"]).read_text() == "right\n"


@pytest.mark.root
def test_no_test_runs_without_the_roots_that_it_was_promised(rrun, start_agent):
    """On a connection from before the runner lost FUSE, and on one from after."""
    runner, command = start_agent(), ["--keep=60", "sh", "-c", "cat data"]
    write(rrun.cwd / "data")
    rrun(runner, "--keep=60", "true")
    os.unlink(f"/proc/{runner.pid}/root/dev/fuse")
    children = descendants(runner.pid)
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
    # SIGKILL only begins a process's end, and until that the old mount still serves.
    wait_until(lambda: not any(map(is_alive, children)), "the spawner's end")
    for _ in ("finds the loss", "knows of it"):
        assert "cannot fetch files on demand" in rrun(runner, *command, code=125).err
    assert "cannot fetch files on demand" in rrun(runner, "--keep=0", *command[1:], code=125).err


@pytest.mark.needs("strace")
@pytest.mark.unsanitized("LeakSanitizer cannot be traced")
def test_a_cmake_cache_is_not_read_for_each_test(rrun, agent, outside):
    """Each test has two build trees: that of its program, and that of its working folder."""
    for folder in (rrun.cwd, outside):
        write(folder / "CMakeCache.txt")
    shutil.copy("/bin/true", outside)
    write(rrun.cwd / "list.txt", "".join(f"{outside}/true {write(rrun.cwd / name)}\n"
                                         for name in "abcdef"))
    log = rrun.home / "trace"
    rrun.tool("strace", "-fo", log, "--trace=openat", *rrun.command("test", agent, "list.txt"))
    assert log.read_text().count(f"{outside}/CMakeCache.txt") in (1, 2)
