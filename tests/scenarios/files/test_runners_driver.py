"""No root hides the runner's driver."""
import os
import shlex
import struct

import pytest
from file_tools import caller, library

from harness import linux, write

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("needs_fuse")]
IN_OPEN, IN_ISDIR = 0x20, 0x40000000


@pytest.fixture
def machines(rrun, start_agent, lab, outside):
    """Gives the caller's and the runner's own copy of a folder, and a way to run a command."""
    def start(place, same=False, etc=None, **options):
        theirs = lab.new_folder("system-")
        theirs.chmod(0o755)
        mine = theirs if same else outside

        def prepare(_):
            linux.bind(theirs, place)
            if etc:
                linux.bind(theirs, etc)
        runner = start_agent(prepare=prepare, **options)

        def run(*arguments, verb=(), **more):
            command = shlex.join(rrun.command(*verb, runner, *arguments))
            return rrun.tool("unshare", "-m", "sh", "-c",
                             f"mount --bind {mine} {place} && exec {command}", **more)
        return mine, theirs, run
    return start


@pytest.mark.parametrize("options",
                         [{}, {"root": True}, {"fuse": False}, {"scratch_on_disk": "yes"}])
def test_nvidias_tool_runs_where_the_driver_has_its_own_prefix(compile_c, machines, options):
    """As in a container of Google's, with controller and agent on one machine."""
    _, local, run = machines("/usr/local", same=True, allow="no-namespaces", **options)
    driver = library(compile_c, local / "nvidia/lib64/libnvidia-ml.so.1.550")
    (local / "nvidia/lib").symlink_to("lib64")
    caller(compile_c, local / "nvidia/bin/nvidia-smi", driver)
    before = sorted(local.rglob("*"))
    env = {"PATH": "/usr/local/nvidia/bin:/usr/sbin:/usr/bin:/bin",
           "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"}
    assert run("nvidia-smi", env=env).out == "42\n"
    assert "root /usr/local" not in run("-v", "--inherit-env", "true", env=env).err
    assert run("--sandbox=no-namespaces", "nvidia-smi", env=env).out == "42\n"
    assert run("--root=/usr/local", "nvidia-smi", env=env).out == "42\n"
    assert before == sorted(local.rglob("*"))


def test_rocms_driver_shows_through_the_callers_prefix(rrun, compile_c, machines):
    mine, theirs, run = machines("/opt")
    folder = "amdgpu/lib/x86_64-linux-gnu"
    needed = library(compile_c, theirs / folder / "libcompiler.so.1", "compiled", 2)
    library(compile_c, theirs / folder / "libdrm_amdgpu.so.1.0", "", 0, str(needed),
            "-Wl,-rpath,$ORIGIN",
            source="int compiled(void); int answer(void) { return compiled(); }")
    write(theirs / folder / "other", "the runner's")
    stale = library(compile_c, mine / folder / "libdrm_amdgpu.so.1.0", value=1)
    drm = library(compile_c, mine / folder / "libdrm.so.2", "drm")
    program = caller(compile_c, rrun.cwd / "test", stale, str(drm), f"-Wl,-rpath,/opt/{folder}")
    result = run(program)
    assert (result.out, result.err) == ("2\n", "")
    script = (f"cd /opt/{folder}; readlink libdrm_amdgpu.so.1; "
              "! test -e other && ! echo > libcompiler.so.1")
    assert run("sh", "-c", script, program).out == "libdrm_amdgpu.so.1.0\n"
    assert run("--send", f"/opt/{folder}", program).out == "1\n"


def test_the_driver_follows_the_callers_link_to_another_version(rrun, compile_c, machines):
    mine, theirs, run = machines("/opt")
    driver = library(compile_c, theirs / "rocm-6.2/lib/libamdocl64.so", value=62)
    write(theirs / "rocm-6.2/opencl/lib/kernels", "data\n")
    library(compile_c, theirs / "rocm-6.2/opencl/lib/libamdocl64.so.2")
    (theirs / "rocm").symlink_to("rocm-6.2")
    runtime = library(compile_c, mine / "rocm-6.0/lib/libamdhip64.so", "hip")
    (mine / "rocm").symlink_to("/opt/rocm-6.0")
    program = caller(compile_c, rrun.cwd / "test", driver, str(runtime), "-Wl,-rpath,/opt/rocm/lib")
    assert run("sh", "-c", '"$0"; cat /opt/rocm/opencl/lib/kernels', program).out == "62\ndata\n"


def test_an_installed_opencl_platform_shows_under_any_name(compile_c, machines):
    mine, theirs, run = machines("/opt", etc="/etc/OpenCL/vendors")
    library(compile_c, theirs / "oneapi/2024/lib/libintelocl.so")
    write(theirs / "oneapi/2024/lib/builtins.rtl")
    write(theirs / "cpu.icd", "/opt/oneapi/2024/lib/libintelocl.so\n")
    write(mine / "oneapi/2025/version")
    listed = run("sh", "-c", "cd $ONEAPI_ROOT; find . -type f | sort",
                 env={"ONEAPI_ROOT": "/opt/oneapi"})
    assert listed.out.split() == ["./2024/lib/builtins.rtl", "./2024/lib/libintelocl.so",
                                  "./2025/version"]


def test_a_folder_is_searched_for_a_driver_once_for_each_call(rrun, compile_c, machines):
    mine, theirs, run = machines("/opt")
    write(mine / "kit/version")
    old = library(compile_c, theirs / "kit/lib/libcuda.so.1.550")
    unused = write(theirs / "kit/samples/lib/file").parent
    write(rrun.cwd / "list.txt", "".join(f"sh -c 'test -e /opt/kit/lib/$DRIVER' {number}\n"
                                         for number in range(5)))

    def count_searches(driver):
        """The folder above is watched too, since inotify merges equal events that are adjacent."""
        with open(linux.call("inotify_init1", os.O_NONBLOCK), "rb", buffering=0) as events:
            watch = linux.call("inotify_add_watch", events.fileno(), bytes(unused), IN_OPEN)
            linux.call("inotify_add_watch", events.fileno(), bytes(unused.parent), IN_OPEN)
            run("--root=/opt/kit", "-e", f"DRIVER={driver.name}", "list.txt", verb=["test"])
            return events.read(1 << 20).count(struct.pack("iIII", watch, IN_OPEN | IN_ISDIR, 0, 0))
    assert count_searches(old) == 1
    new = old.rename(old.with_name("libcuda.so.1.560"))
    assert count_searches(new) == 1
