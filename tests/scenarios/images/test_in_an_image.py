"""What a test sees in an image, and where its files come from."""
import hashlib
import os
import shutil

import pytest
from image_tools import TRIPLET, Link, make_layout, make_tar

from harness import SOURCE, linux, read_events, write

NEXT_GLIBC = SOURCE / "build/samples/next-glibc/usr/lib" / TRIPLET
ANSWER = "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\\n\", answer()); }"


def is_cached(agent, text):
    return any((agent.state / "objects").glob(hashlib.sha256(text.encode()).hexdigest() + "-*"))


@pytest.fixture
def library(compile_c):
    def build(path, value, *flags, source="int answer(void) { return VALUE; }"):
        built = compile_c(source, ".built", "-shared", "-fPIC", f"-DVALUE={value}",
                          f"-Wl,-soname,{path.name}", *flags)
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.move(built, path)
    return build


def test_the_system_is_the_images_and_the_workspace_is_yours(rrun, agents, root, outside):
    used, unused = (f"{word} {os.urandom(8).hex()}\n" for word in ("used", "unused"))
    write(root / "opt/app/used", used)
    write(root / "opt/app/unused", unused)
    write(root / str(rrun.cwd)[1:] / "covered", "the image's")
    write(rrun.cwd / "input", "mine\n")
    named = write(outside / "named", "named\n")
    write(outside / "unnamed", "")
    script = (f"cat /etc/which /opt/app/used input $0; ls /opt /opt/app; echo written > output; "
              f"echo lost > /opt/app/new; ! ls covered /usr/bin/gcc {outside}/unnamed && "
              "[ $(id -un) = $USER ] && "
              "cat /etc/hosts /proc/self/stat /sys/devices/system/cpu/online >/dev/null")
    for agent in (*agents, agents[0]):
        assert rrun(agent, "--image", root, "sh", "-c", script, named).out == (
            f"image\n{used}mine\nnamed\n/opt:\napp\n\n/opt/app:\nunused\nused\n")
        assert is_cached(agent, used) and not is_cached(agent, unused)
    assert (rrun.cwd / "output").read_text() == "written\n"
    assert not (root / "opt/app/new").exists() and not os.path.exists("/opt/app")


def test_a_link_in_a_folder_leads_nowhere_outside_it(rrun, agent, root, outside):
    write(outside / "private/key", "mine")
    (root / "etc/absolute").symlink_to(outside / "private")
    (root / "etc/relative").symlink_to("../../private")
    for _ in range(2):
        run = rrun(agent, "--image", root, "sh", "-c", "cat /etc/absolute/key /etc/relative/key",
                   code=1)
        assert run.out == ""


@pytest.mark.parametrize("way", ["preload", "argument", "folder", "program", "interpreter"])
def test_an_image_cannot_ask_for_a_private_file(rrun, agent, outside, base, way):
    text = f"#!/bin/sh\necho private {way}\n"
    private = write(outside / "private/tool", text, 0o755)
    entries, env, command = {
        "preload": ({}, [f"LD_PRELOAD={private}"], ["id"]),
        "argument": ({"data": Link(private)}, [], ["cat", "/data"]),
        "folder": ({"data": Link(private.parent)}, [], ["cat", "/data/tool"]),
        "program": ({"usr/bin/tool": Link(private)}, [], ["/usr/bin/tool"]),
        "interpreter": ({"usr/bin/tool": f"#!{private}\n"}, [], ["tool"]),
    }[way]
    image = make_layout(outside / "image", [base, make_tar(entries)], env=env)
    run = rrun(agent, "--image", image, *command, code=None)
    assert "private" not in run.out and not is_cached(agent, text)


def test_an_images_link_leads_into_the_workspace(rrun, agent, root):
    (root / "data").symlink_to(write(rrun.cwd / "inputs/file", "mine\n").parent)
    assert rrun(agent, "--image", root, "cat", "/data/file").out == "mine\n"


def test_a_root_folder_in_the_home_with_a_hidden_file(rrun, agent, root):
    (rrun.home / "root").symlink_to(root)
    write(root / "etc/token", "token\n")
    run = rrun(agent, "--image=~/root", f"--hide={root}/etc/token", "cat", "/etc/token",
               "/etc/which", code=1)
    assert run.out == "image\n"


def test_the_images_file_wins_outside_the_workspace(rrun, agent, root, outside):
    mine = write(outside / "shared/file", "mine\n")
    write(root / str(mine)[1:], "the image's\n")
    assert rrun(agent, "--image", root, "sh", "-c", "cat $0; echo x > $0", mine).out == \
        "the image's\n"
    assert rrun(agent, "--image", root, "--send", mine, "cat", mine).out == "mine\n"
    (root / str(mine)[1:]).unlink()
    assert rrun(agent, "--image", root, "sh", "-c", "cat $0/file", mine.parent).out == "mine\n"


def test_env_lies_between_the_base_and_the_runners(rrun, start_agent, outside, base):
    runner = start_agent(config="[env]\nB = runner\nLD_LIBRARY_PATH = /opt/runner\n")
    image = make_layout(
        outside / "image", [base, make_tar({"opt/app/bin/ls": "#!/usr/bin/env sh\nenv\n"})],
        env=["PATH=/opt/app/bin:/usr/bin", "LANG=POSIX", "A=a=1", "B=image", "C=image",
             "LD_LIBRARY_PATH=/opt/app/lib"])
    lines = rrun(runner, "--image", image, "-e", "C=mine", "ls").out.splitlines()
    assert {"PATH=/opt/app/bin:/usr/bin", "LANG=POSIX", "A=a=1", "B=runner", "C=mine",
            "HOME=/rrun/home", "LD_LIBRARY_PATH=/opt/runner:/opt/app/lib"} <= set(lines)
    cleared = rrun(runner, "--image", image, "env", "-i", "D=1", "cat", "/proc/self/environ").out
    assert cleared == "D=1\0"


def test_libraries_are_found_as_in_the_image(rrun, agent, root, outside, compile_c, library):
    mine = library(outside / "lib/libanswer.so.1", 1)
    program = compile_c(ANSWER, "test", str(mine))
    run = rrun(agent, "--image", root, program, code=127)
    assert f"libanswer.so.1 not found in the image {root}\nrrun:   needed by {program}" in run.err
    library(root / "opt/app/lib/libanswer.so.1", 2)
    write(root / "etc/ld.so.conf", "/opt/app/lib\n")
    rrun.tool("unshare", "-r", "ldconfig", "-r", root)
    assert rrun(agent, "--image", root, program).out == "2\n"
    assert rrun(agent, "--image", root, program, env={"LD_LIBRARY_PATH": mine.parent}).out == "1\n"
    # This machine has these, but its system is no part of the test's.
    assert "in the image" in rrun(agent, "--image", root, "/usr/bin/tr", code=127).err
    assert "in the image" in rrun(agent, "--image", root, "tr", code=127).err


def test_as_a_variable_and_as_a_config_key(rrun, agent, root):
    assert rrun(agent, "cat", "/etc/which", env={"RRUN_IMAGE": root}).out == "image\n"
    shutil.move(root, rrun.cwd / "root")
    write(rrun.cwd / "rrun.conf", "[defaults]\nimage = root\n")
    (rrun.cwd / "sub").mkdir()
    assert rrun(agent, "cat", "/etc/which", cwd=rrun.cwd / "sub").out == "image\n"
    rrun(agent, "--image", "runner", "cat", "/etc/which", code=1)
    for value in ("caller", "/"):
        write(rrun.cwd / "rrun.conf", f"[defaults]\nimage = {value}\n")
        assert "rrun trust" in rrun(agent, "true", code=125).err


def test_several_images_make_a_matrix(rrun, agent, root, outside, base):
    make_layout(rrun.cwd / "new", [base, make_tar({"etc/which": "new"})])
    os.symlink(root, rrun.cwd / "old")
    write(rrun.cwd / "tests.jsonl", '{"name": "t", "command": ["sh", "-c", '
          '"read w < /etc/which; [ $w$image = image ]"]}\n')
    write(rrun.cwd / "rules", "xfail t if image=new\n")
    images = ["--image", "old", "--image", "new", "--image", "runner"]
    run = rrun.test(agent, *images, "--expect", "rules", "tests.jsonl", code=1)
    assert {each["image"]: each["status"] for each in run.results} == {
        "old": "pass", "new": "xfail", "runner": "fail"}
    assert "image=runner" in run.out
    [alone] = rrun.test(agent, "--image", "new", "--expect", "rules", "tests.jsonl").results
    assert (alone["image"], alone["status"], alone["vary"]) == ("new", "xfail", {})
    run = rrun("hunt", agent, *images[:4], "-n", "2", "--json", "-", "sh", "-c",
               "read w < /etc/which", code=1)
    assert {each["vary"]["image"]: each["failures"] for each in read_events(run.out, "cell")} == {
        "old": 0, "new": 2}
    assert "runs in only one" in rrun(agent, *images, "true", code=125).err


def test_an_image_needs_no_fuse(rrun, start_agent, agent, root):
    command = ["--image", root, "sh", "-c", "cat /etc/which; ls /etc"]
    assert rrun(start_agent(fuse=False), *command).out == rrun(agent, *command).out


def test_no_job_runs_without_its_image(rrun, agent, start_agent, root):
    command = ["--image", root, "sh", "-c", "echo it ran"]
    run = rrun(agent, "--sandbox", "off", *command, code=125)
    assert run.out == "" and "needs --sandbox full" in run.err
    without_fuse = start_agent(fuse=False, ptrace=False)
    run = rrun(without_fuse, *command, code=125)
    assert run.out == "" and "FUSE" in run.err
    write(rrun.cwd / "tests.txt", "cat /etc/which\n")
    run = rrun.test(without_fuse, agent, "--image", root, "--repeat", "6", "tests.txt")
    assert {each["status"] for each in run.results} == {"pass"}


def as_machine(rrun, mounts, *arguments, **options):
    """Runs rrun where each source in `mounts` lies over its target."""
    def prepare():
        linux.enter_mount_namespace()
        for source, target in mounts:
            linux.bind(source, target)
    return rrun(*arguments, preexec_fn=prepare, **options)


def test_of_the_callers_system_only_what_anyone_may_read_in_etc(rrun, agent, outside):
    for name, mode in (("open", 0o644), ("closed", 0o640), ("inner/open", 0o644)):
        write(outside / "etc" / name, f"{name}\n").chmod(mode)
    (outside / "etc").chmod(0o755)
    (outside / "etc/inner").chmod(0o700)
    write(outside / "opt/tool", "#!/bin/sh\necho tool\n").chmod(0o700)
    script = ("tool; ls /etc/apt /var; cat /etc/apt/open /etc/apt/closed "
              "/etc/apt/inner/open /etc/shadow")
    for _ in range(2):
        run = as_machine(rrun, [(outside / "etc", "/etc/apt"), (outside / "opt", "/opt")], agent,
                         "--image", "caller", "sh", "-c", script, code=1,
                         env={"PATH": "/opt:/usr/bin:/bin"})
        assert run.out == "tool\n/etc/apt:\nopen\n\n/var:\ntmp\nopen\n"


@pytest.mark.needs(str(NEXT_GLIBC))
def test_a_program_from_a_newer_system_runs_with_that_system(rrun, agent, root, compile_c):
    program = compile_c("""#include <stdio.h>
        #include <gnu/libc-version.h>
        size_t strlcpy(char *, const char *, size_t);
        int main(void) { char text[9]; strlcpy(text, gnu_get_libc_version(), 9); puts(text); }""",
                        "test", str(NEXT_GLIBC / "libc.so.6"),
                        *map(str, NEXT_GLIBC.glob("ld-linux*")))
    newer = [(path, f"/usr/lib/{TRIPLET}/{path.name}") for path in NEXT_GLIBC.glob("*.so.*")]
    run = as_machine(rrun, newer, agent, program, code=127)
    assert "GLIBC_2.38 not found" in run.err and "--image caller" in run.err
    assert as_machine(rrun, newer, agent, "--image", "caller", program).out == "2.41\n"
    assert "version GLIBC_2.38 of " in rrun(agent, "--image", root, program, code=127).err
    for path in NEXT_GLIBC.glob("*.so.*"):
        for copy in root.glob(f"usr/**/{path.name}"):
            shutil.copy(path, copy)
    assert rrun(agent, "--image", root, program).out == "2.41\n"


@pytest.mark.root
def test_nvidias_driver_is_always_the_runners(rrun, start_agent, lab, root, compile_c, library):
    prefix = lab.new_folder("nvidia-")
    prefix.chmod(0o755)
    helper = library(prefix / "lib64/libhelper.so.1", 0, source="int helper = 500;")
    source = "extern int helper; int answer(void) { return helper + VALUE; }"
    driver = library(prefix / "lib64/libcuda.so.1", 80, str(helper), source=source)
    program = compile_c(ANSWER, "test", str(driver), "-Wl,--allow-shlib-undefined")
    (prefix / "bin").mkdir()
    shutil.copy(program, prefix / "bin/nvidia-smi")
    runner = start_agent(system=prefix, config=f"[env]\nLD_LIBRARY_PATH = {prefix}/lib64\n")
    library(root / f"usr/lib/{TRIPLET}/libcuda.so.1", 1)
    write(root / "usr/bin/nvidia-smi", "#!/bin/sh\necho the image\n").chmod(0o755)
    for command in ([program], ["nvidia-smi"], ["sh", "-c", "env -i /usr/bin/nvidia-smi"]):
        assert rrun(runner, "--image", root, *command).out == "580\n"
    library(driver, 90, str(helper), source=source)
    assert rrun(runner, "--image", root, program).out == "590\n"


@pytest.mark.root
def test_any_other_driver_is_the_images_if_it_has_one(rrun, start_agent, lab, root, compile_c,
                                                      library):
    theirs = lab.new_folder("intel-")
    theirs.chmod(0o755)
    library(theirs / "opt/intel/libigdrcl.so", 1)
    write(theirs / "etc/vendors/intel.icd", "/opt/intel/libigdrcl.so\n")

    def prepare(_):
        linux.bind(theirs / "opt", "/opt")
        linux.bind(theirs / "etc", "/etc/OpenCL")
    runner = start_agent(prepare=prepare)
    program = compile_c("""#include <dlfcn.h>
        #include <stdio.h>
        int main(void) {
            for (char name[99]; scanf("%98s", name) == 1;)
                printf("%d\\n", ((int (*)(void))dlsym(dlopen(name, RTLD_NOW), "answer"))());
        }""")
    command = ["--image", root, "sh", "-c", "cat /etc/OpenCL/vendors/* | $0", program]
    assert rrun(runner, *command).out == "1\n"
    library(root / f"usr/lib/{TRIPLET}/libigc.so.2", 0)
    library(root / "usr/lib/neo/libigdrcl.so", 2)
    write(root / "etc/OpenCL/vendors/neo.icd", "/usr/lib/neo/libigdrcl.so\n")
    assert rrun(runner, *command).out == "2\n"
