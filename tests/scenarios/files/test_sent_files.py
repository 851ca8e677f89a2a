"""What is sent up front. These agents have no FUSE, so nothing else can make up for a gap."""
import os
import re
import shlex
import shutil
import stat
from pathlib import Path

import pytest
from file_tools import caller, fill, is_cached, library, unique

from harness import linux, write


@pytest.mark.parametrize("flags", [
    ["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib"],
    ["-Wl,--disable-new-dtags,-rpath,/nowhere:${ORIGIN}/../lib"],
    [],
], ids=["RUNPATH", "RPATH", "LD_LIBRARY_PATH"])
def test_a_library_is_found_as_the_loader_would(rrun, plain_agent, compile_c, outside, flags):
    needed = library(compile_c, outside / "lib/libanswer.so.1.2")
    program = caller(compile_c, outside / "bin/program", needed, *flags)
    (rrun.cwd / "link").symlink_to(program)
    env = {} if flags else {"LD_LIBRARY_PATH": f"/nowhere:{outside}/lib"}
    assert rrun(plain_agent, "./link", env=env).out == "42\n"


@pytest.mark.parametrize("tags, expected", [("--disable-new-dtags", "1\n"),
                                            ("--enable-new-dtags", "2\n")])
def test_only_rpath_beats_the_library_path(rrun, plain_agent, compile_c, outside, tags, expected):
    first = library(compile_c, outside / "one/libanswer.so", value=1)
    library(compile_c, outside / "two/libanswer.so", value=2)
    program = caller(compile_c, rrun.cwd / "program", first, f"-Wl,{tags},-rpath,{first.parent}")
    env = {"LD_LIBRARY_PATH": outside / "two"}
    assert rrun(plain_agent, program, env=env).out == rrun.tool(program, env=env).out == expected


def test_rpath_is_inherited_and_runpath_is_not(rrun, plain_agent, compile_c, outside):
    inner = library(compile_c, outside / "libinner.so", "inner")
    outer = library(compile_c, outside / "libouter.so", "", 0, "-Wl,--no-as-needed", str(inner),
                    source="int inner(void); int answer(void) { return inner(); }")
    old = caller(compile_c, rrun.cwd / "old", outer, f"-Wl,--disable-new-dtags,-rpath,{outside}")
    new = caller(compile_c, rrun.cwd / "new", outer, f"-Wl,--enable-new-dtags,-rpath,{outside}")
    assert rrun(plain_agent, old).out == "42\n"
    rrun.tool(new, code=127)
    error = rrun(plain_agent, new, code=127).err
    assert "libinner.so not found" in error and f"needed by {outer}" in error


def test_a_program_for_another_processor_brings_its_libraries(rrun, plain_agent, compile_c,
                                                              outside):
    """This runner cannot start it, but gets its files first."""
    native = library(compile_c, outside / "native/libanswer.so", value=-os.getpid())
    foreign = library(compile_c, outside / "foreign/libanswer.so", value=os.getpid())
    program = caller(compile_c, rrun.cwd / "program", foreign,
                     f"-Wl,-rpath,{native.parent}:{foreign.parent}")
    for path in (program, foreign):
        with path.open("r+b") as file:
            file.seek(18)  # e_machine
            file.write((0x7272).to_bytes(2, "little"))
    rrun(plain_agent, program, code=126)
    assert is_cached(plain_agent, foreign.read_bytes())
    assert not is_cached(plain_agent, native.read_bytes())


def test_a_preloaded_library_is_sent(rrun, plain_agent, compile_c, outside):
    needed = library(compile_c, rrun.cwd / "libanswer.so")
    other = library(compile_c, outside / "libother.so", value=7)
    program = caller(compile_c, rrun.cwd / "program", needed, "-Wl,-rpath,$ORIGIN")
    assert rrun(plain_agent, "-e", f"LD_PRELOAD={other}", program).out == "7\n"


def test_interpreters_are_sent_or_named(rrun, plain_agent, outside):
    shutil.copy("/bin/cat", outside / "show")
    write(rrun.cwd / "direct", f"#!{outside}/show\n")
    write(rrun.cwd / "found", "#!/usr/bin/env show\n")
    write(rrun.cwd / "split", "#!/usr/bin/env -S A=1 show -n\n")
    write(rrun.cwd / "lost", f"#!{outside}/gone\n")
    write(rrun.cwd / "windows", b"#!/bin/sh\r\n")
    path = ["-e", f"PATH={outside}:/usr/bin"]
    assert rrun(plain_agent, "./direct").out.startswith("#!")
    assert rrun(plain_agent, *path, "./found").out.startswith("#!")
    assert rrun(plain_agent, *path, "./split").out.split()[0] == "1"
    assert "show not found" in rrun(plain_agent, "./found", code=127).err
    assert f"{outside}/gone not found" in rrun(plain_agent, "./lost", code=127).err
    assert "carriage return" in rrun(plain_agent, "./windows", code=127).err


def test_a_glibc_that_is_too_old_is_named(rrun, plain_agent, compile_c):
    program = compile_c("int main(void) { return 0; }")
    newer, count = re.subn(rb"GLIBC_2\.(\d\d)\0", rb"GLIBC_9.\1" + b"\0", program.read_bytes())
    assert count
    error = rrun(plain_agent, write(rrun.cwd / "newer", newer, 0o755), code=127).err
    assert re.search(r"version GLIBC_9\.\d\d not found in the runner's \S*libc.so.6", error)


def test_a_driver_is_not_sent_unasked(rrun, agents, compile_c):
    driver = library(compile_c, rrun.cwd / "libze_intel_gpu.so.9", value=os.getpid())
    program = caller(compile_c, rrun.cwd / "program", driver, "-Wl,-rpath,$ORIGIN")
    assert "libze_intel_gpu.so.9 not found" in rrun(agents[0], program, code=127).err
    rrun(agents[0], "sh", "-c", "cat *.so.9", code=1)
    assert not is_cached(agents[0], driver.read_bytes())
    assert rrun(agents[0], "--send", driver, program).out == f"{os.getpid()}\n"


def test_a_driver_that_was_built_here_is_not_passed_over_in_silence(rrun, plain_agent):
    driver = write(rrun.cwd / "lib/libigc.so.2")
    env = {"LD_LIBRARY_PATH": driver.parent}
    assert f"{driver} belongs to a GPU driver" in rrun(plain_agent, "true", env=env).err
    for option in (f"--send={driver}", "--hide=libigc.*"):
        assert rrun(plain_agent, option, "true", env=env).err == ""


@pytest.mark.usefixtures("needs_fuse")
def test_a_toolkits_stubs_are_not_taken_for_a_driver(rrun, agent, outside):
    fill(outside, {"lib64/stubs/libcuda.so": "", "lib64/stubs/libcuda.so.1": "",
                   "compat/libcuda.so.1": ""})
    options = [agent, "-e", f"CUDA_HOME={outside}", "sh", "-c"]
    assert rrun(*options, "ls $CUDA_HOME/lib64/stubs").err == ""
    assert "belongs to a GPU driver" in rrun(*options, "ls $CUDA_HOME/compat").err


@pytest.mark.root
@pytest.mark.unsanitized("that agent needs the library itself")
def test_a_system_file_is_sent_only_to_a_runner_that_lacks_it(rrun, plain_agent, start_agent):
    program = Path("/usr/bin/xz")
    needed = Path(rrun.tool("ldd", program).out.split("liblzma")[1].split()[2] + "liblzma.so.5")

    def remove_both(agent):
        for path in (program, needed):
            layers = agent.folder / path.name
            for name in ("upper", "work"):
                (layers / name).mkdir(parents=True)
            folder = path.parent.resolve()
            options = f"lowerdir={folder},upperdir={layers}/upper,workdir={layers}/work"
            linux.call("mount", b"overlay", bytes(folder), b"overlay", 0, options.encode())
            for each in folder.glob(path.name + "*"):
                each.unlink()

    lacking = start_agent(fuse=False, ptrace=False, prepare=remove_both)
    for runner, sent in ((plain_agent, False), (lacking, True)):
        assert rrun(runner, program, "--version").out == rrun.tool(program, "--version").out
        assert is_cached(runner, program.read_bytes()) == sent
        assert is_cached(runner, needed.read_bytes()) == sent


def test_files_that_arguments_name_are_sent(rrun, plain_agent, outside):
    names = ["plain", "option", "attached", "listed too", "folder/deep/file"]
    fill(outside, {name: f"{name}\n" for name in [*names, "unnamed"]})
    write(rrun.cwd / "response", f"--flag '{outside}/listed too'\r\n")
    script = f"cd {outside} && cat {shlex.join(names)} && ! test -e unnamed"
    run = rrun(plain_agent, "sh", "-c", script, f"{outside}/plain", f"--in={outside}/option",
               f"-I{outside}/attached", "@response", f"{outside}/folder")
    assert run.out.splitlines() == names


def test_a_program_in_the_arguments_gets_its_libraries(rrun, plain_agent, compile_c, outside):
    needed = library(compile_c, outside / "libanswer.so")
    caller(compile_c, rrun.cwd / "program", needed, f"-Wl,-rpath,{outside}")
    assert rrun(plain_agent, "sh", "-c", '"$0"', "./program").out == "42\n"
    needed.unlink()
    rrun(plain_agent, "wc", "./program")


def test_a_large_named_folder_is_left_with_a_hint(rrun, plain_agent, outside):
    with open(outside / "huge", "wb") as huge:
        huge.truncate(1 << 30)
    run = rrun(plain_agent, "sh", "-c", 'test -e "$0/huge"', outside, code=1)
    assert f"--send {outside}" in run.err


def test_send_keeps_modes_times_and_links(rrun, plain_agent, outside):
    fill(outside, {"a b/\xff\n": "odd", "tool": "#!/bin/sh\n", "empty": "", "fixed/file": "x"})
    (outside / "link").symlink_to("a b")
    (outside / "tool").chmod(0o750)
    (outside / "fixed").chmod(0o555)
    os.utime(outside / "empty", ns=(0, 1_500_000_000_123_456_789))
    script = f"cd {outside}; find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | sort"
    assert rrun(plain_agent, "--send", outside, "sh", "-c", script).stdout == \
        rrun.tool("sh", "-c", script).stdout


@pytest.mark.parametrize("option, message", [
    ("--send=missing", "No such file"), ("--send=/proc/cpuinfo", "only ordinary files"),
    ("--send=fifo", "only ordinary files"), ("--send=.env", "hidden"),
    ("--root=file", "not a folder"), ("--hide=/", "names no file"),
])
def test_a_bad_path_option_is_refused(rrun, option, message):
    fill(rrun.cwd, {".env": "", "file": ""})
    os.mknod(rrun.cwd / "fifo", stat.S_IFIFO | 0o600)
    assert message in rrun(option, "true", code=125).err


def test_equal_files_stay_two_files(rrun, plain_agent):
    shutil.copy2(write(rrun.cwd / "a", "same"), rrun.cwd / "b")
    for _ in ("arriving", "cached"):
        run = rrun(plain_agent, "sh", "-c", "! test a -ef b && cat a b", "a", "b")
        assert run.out == "samesame"
        os.utime(rrun.cwd)


def test_the_callers_etc_is_not_sent(rrun, plain_agent):
    rrun(plain_agent, "cat", "/etc/passwd")
    assert not is_cached(plain_agent, Path("/etc/passwd").read_bytes())


def test_a_change_that_keeps_size_and_mtime_is_seen(rrun, plain_agent):
    for _ in range(4):
        text = unique()
        os.utime(write(rrun.cwd / "data", text), (1_600_000_000, 1_600_000_000))
        assert rrun(plain_agent, "cat", "data").out == text


def test_a_longer_word_is_no_loader_token(rrun, plain_agent, compile_c, outside):
    needed = library(compile_c, outside / "$LIBRARY/libanswer.so")
    program = caller(compile_c, rrun.cwd / "program", needed, f"-Wl,-rpath,{needed.parent}")
    assert rrun(plain_agent, program).out == rrun.tool(program).out == "42\n"


@pytest.mark.parametrize("has_plain_build", [True, False])
def test_builds_for_particular_processors_are_sent(rrun, plain_agent, compile_c, has_plain_build):
    if "x86-64-v2 (supported" not in rrun.tool("sh", "-c", "ld.so --help", code=None).out:
        pytest.skip("needs a loader that searches glibc-hwcaps/x86-64-v2")
    needed = library(compile_c, rrun.cwd / "glibc-hwcaps/x86-64-v2/libanswer.so", value=2)
    if has_plain_build:
        library(compile_c, rrun.cwd / "libanswer.so", value=1)
    program = caller(compile_c, rrun.cwd / "program", needed, "-Wl,-rpath,$ORIGIN")
    assert rrun(plain_agent, program).out == rrun.tool(program).out == "2\n"


@pytest.mark.parametrize("kind", ["filter", "auxiliary"])
def test_a_library_that_stands_in_for_another_is_sent(rrun, plain_agent, compile_c, outside, kind):
    real = library(compile_c, outside / "libreal.so", value=7)
    front = library(compile_c, rrun.cwd / "libanswer.so", "answer", 1,
                    f"-Wl,--{kind}=libreal.so,-rpath,{outside}")
    program = caller(compile_c, rrun.cwd / "program", front, "-Wl,-rpath,$ORIGIN")
    assert rrun(plain_agent, program).out == rrun.tool(program).out == "7\n"
    real.unlink()
    assert rrun(plain_agent, program, code=None).code == rrun.tool(program, code=None).code


def test_a_broken_library_is_not_passed_over(rrun, plain_agent, compile_c, outside):
    old = library(compile_c, outside / "installed/libanswer.so")
    program = caller(compile_c, rrun.cwd / "program", old, f"-Wl,-rpath,$ORIGIN:{old.parent}")
    write(rrun.cwd / "libanswer.so")
    assert rrun.tool(program, code=127).err in rrun(plain_agent, program, code=127).err


def test_many_programs_share_their_system_libraries(rrun, plain_agent):
    """Each on its own would exceed the runner's limit on requirements."""
    shutil.copy(shutil.which("openssl") or pytest.skip("needs openssl"), rrun.cwd / "tool")
    for number in range(9000):
        (rrun.cwd / str(number)).symlink_to("tool")
    rrun(plain_agent, "true", *range(9000))
