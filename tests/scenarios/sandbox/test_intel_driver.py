"""Intel's real user-space driver, on a stand-in kernel, sees under rrun what it sees bare."""
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from compare_cpython import SAMPLES
from harness import build, linux, program, write

pytestmark = [pytest.mark.root, pytest.mark.needs(SAMPLES / "etc/OpenCL/vendors/intel.icd")]

# PCI addresses, and the minor numbers of /dev/zero and /dev/full, as which the nodes act.
GPUS = {"0000:03:00.0": 5, "0000:04:00.0": 7}

LEVEL_ZERO = r"""
#include <level_zero/ze_api.h>
#include <stdio.h>
#define TRY(call) if (call) return puts(#call), 1

static int use(ze_driver_handle_t driver, ze_device_handle_t device)
{
    ze_device_properties_t about = { ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES };
    ze_pci_ext_properties_t pci = { ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES };
    ze_context_desc_t plain = { ZE_STRUCTURE_TYPE_CONTEXT_DESC };
    ze_command_queue_desc_t waiting = { ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                        .mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS };
    ze_context_handle_t context;
    ze_command_list_handle_t list;
    TRY(zeDeviceGetProperties(device, &about));
    TRY(zeDevicePciGetPropertiesExt(device, &pci));
    TRY(zeContextCreate(driver, &plain, &context));
    TRY(zeCommandListCreateImmediate(context, device, &waiting, &list));
    TRY(zeCommandListAppendBarrier(list, NULL, 0, NULL));
    printf("bus %u: %s, %u MHz\n", pci.address.bus, about.name, about.coreClockRate);
    return 0;
}

int main(void)
{
    ze_driver_handle_t driver;
    uint32_t count = 0;
    TRY(zeInit(0));
    TRY(zeDriverGet(&(uint32_t){ 1 }, &driver));
    TRY(zeDeviceGet(driver, &count, NULL));
    ze_device_handle_t devices[count];
    TRY(zeDeviceGet(driver, &count, devices));
    for (uint32_t i = 0; i < count; i++)
        TRY(use(driver, devices[i]));
}
"""


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def add_gpu(root, number, address, minor):
    sys, dri, render = root / "sys", root / "dri", f"renderD{128 + number}"
    device = sys / f"devices/pci0000:00/0000:00:0{number + 1}.0" / address
    for name, value in {"class": "0x030000", "vendor": "0x8086", "device": "0x9a49",
                        f"drm/card{number}/gt_max_freq_mhz": "1300"}.items():
        write(device / name, f"{value}\n")
    for node in (render, f"card{number}"):
        (device / "drm" / node).mkdir(exist_ok=True)
        (device / "drm" / node / "device").symlink_to(f"../../../{address}")
        link(sys / "class/drm" / node, device / "drm" / node)
    link(sys / "bus/pci/devices" / address, device)
    link(sys / f"dev/char/1:{minor}", device / "drm" / render)
    link(dri / f"by-path/pci-{address}-render", dri / render)
    os.mknod(dri / render, stat.S_IFCHR, os.makedev(1, minor))
    (dri / render).chmod(0o666)


@pytest.fixture(scope="module")
def machine(lab):
    """A function that gives its process's mount namespace the driver and two GPUs."""
    folder = lab.new_folder("intel-")
    # Runners cannot see the build folder.
    copy = ["cp", "-a", "--reflink=auto", SAMPLES / "usr", SAMPLES / "etc", folder]
    if subprocess.run([*copy, "--link"], stderr=subprocess.DEVNULL).returncode:
        subprocess.run(copy, check=True)

    def enter(agent=None):
        root = folder / "made"
        root.mkdir(exist_ok=True)
        linux.mount_tmpfs(root)
        for number, gpu in enumerate(GPUS.items()):
            add_gpu(root, number, *gpu)
        linux.bind("/sys/devices/system", root / "sys/devices/system")
        linux.bind(root / "sys", "/sys")
        if not agent:
            linux.bind("/dev", root / "dev")
            linux.mount_tmpfs("/dev")
            for name in ("null", "urandom"):
                linux.bind(root / "dev" / name, f"/dev/{name}")
        linux.bind(root / "dri", "/dev/dri")
        linux.mount("overlay", "/usr", "overlay", options=f"lowerdir={folder}/usr:/usr")
        linux.bind(folder / "etc/OpenCL", "/etc/OpenCL")
    return enter


@pytest.fixture(scope="module")
def runner(start_module_agent, machine):
    return start_module_agent(prepare=machine, discover="/")


@pytest.fixture(scope="module")
def level_zero(tmp_path_factory):
    return build.compile_c(LEVEL_ZERO, tmp_path_factory.mktemp("intel") / "level_zero",
                           [f"-I{SAMPLES}/usr/include", f"-L{SAMPLES}/usr/lib/x86_64-linux-gnu",
                            "-lze_loader"])


@pytest.fixture
def sees(rrun, runner, machine, tmp_path):
    """sees(PROGRAM, OPTION..., NAME=VALUE...) gives its output bare, and then under rrun."""
    standin = Path(shutil.copy(program("libstandin_i915.so"), tmp_path))

    def enter():
        linux.enter_mount_namespace()
        machine()

    def run(command, *options, **variables):
        env = {"LD_PRELOAD": standin, **variables}
        # The stand-in is for the driver, and a sanitized rrun would not start with it.
        sandboxed = rrun(runner, *options, "-e", f"LD_PRELOAD={standin}", command, env=variables)
        assert sandboxed.err == ""
        return rrun.tool(command, env=env, preexec_fn=enter).out, sandboxed.out
    return run


def test_opencl_has_the_same_properties_and_compiles(sees):
    # This driver leaves its UUID and LUID uninitialised.
    bare, sandboxed = (re.sub(".*(Driver UUID|LUID).*", "", output)
                       for output in sees("clinfo", "--gpus", "2"))
    assert sandboxed == bare
    assert bare.count("Max clock frequency") == bare.count("1300MHz") == 2
    # clinfo learns this from a kernel that it builds.
    multiples = [line.split()[-1] for line in bare.splitlines() if "multiple (kernel)" in line]
    assert len(multiples) == 2 and all(map(str.isdigit, multiples))


def test_level_zero_submits_to_the_same_devices(sees, level_zero):
    bare, sandboxed = sees(level_zero, "--gpus", "2")
    assert sandboxed == bare
    assert [line[:6] for line in bare.splitlines()] == ["bus 3:", "bus 4:"]


def test_a_held_gpu_keeps_its_address_and_the_other_is_gone(sees, level_zero):
    bare, sandboxed = sees(level_zero, "--device", "gpu1")
    assert sandboxed.splitlines() == bare.splitlines()[1:]


def test_one_gpu_can_pose_as_three(sees, level_zero):
    bare, sandboxed = sees(level_zero, NEOReadDebugKeys=1, CreateMultipleRootDevices=3)
    assert len(sandboxed.splitlines()) == len(bare.splitlines()) == 3


def test_the_driver_can_be_brought_to_a_runner_that_has_none(rrun, start_agent, machine, level_zero,
                                                             tmp_path):
    def without_driver(agent):
        machine(agent)
        for folder in ("/usr", "/etc/OpenCL"):
            linux.call("umount2", folder.encode(), 2)  # MNT_DETACH
    standin = shutil.copy(program("libstandin_i915.so"), tmp_path)
    runner = start_agent(prepare=without_driver, discover="/")
    write(tmp_path / "tests.txt", f"{level_zero}\n{SAMPLES}/usr/bin/clinfo\n")
    run = rrun.test(runner, "--driver", SAMPLES, "-e", f"LD_PRELOAD={standin}", "tests.txt")
    assert [result["driver"] for result in run.results] == ["1.3.24595"] * 2
    outputs = "".join(Path(result["stdout"]).read_text() for result in run.results)
    assert re.search(r"^bus \d: Intel", outputs, re.M)
    assert re.search(r"multiple \(kernel\) +\d", outputs) and "Portable" not in outputs
