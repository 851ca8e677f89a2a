"""Finding GPUs in written sysfs trees, [device] sections, and the agent's config and state."""
import itertools
import os
import re
import subprocess

import pytest
from harness import AGENT, read_events, write

AMD_NODE = "sys/class/kfd/kfd/topology/nodes/1/properties"


class Machine:
    """The files by which Linux and the drivers show GPUs."""

    def __init__(self, root):
        self.root = root

    def put(self, path, text=""):
        return write(self.root / path, text + "\n", 0o666)

    def pci(self, address, vendor, product, kind="0x030000", render=None, driver=None):
        folder = f"sys/bus/pci/devices/{address}"
        for name, value in (("vendor", vendor), ("device", product), ("class", kind)):
            self.put(f"{folder}/{name}", value)
        if render:
            self.put(f"{folder}/drm/renderD{render}/dev")
            self.put(f"dev/dri/renderD{render}")
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../drivers/{driver}")

    def nvidia(self, address, minor):
        self.pci(address, "0x10de", "0x2330", "0x030200")
        self.put(f"proc/driver/nvidia/gpus/{address}/information",
                 f"Model: \t\t NVIDIA H100 80GB HBM3\nGPU UUID: \t GPU-{minor}\n"
                 f"Device Minor: \t {minor}")
        self.put("sys/module/nvidia/version", "580.65.06")
        for node in (f"nvidia{minor}", "nvidiactl", "nvidia-uvm"):
            self.put(f"dev/{node}")


@pytest.fixture
def machine(lab):
    return Machine(lab.new_folder("machine-"))


@pytest.fixture
def host(machine, lab):
    """host(config, flags) gives rrun's words for a stdio agent on the machine."""
    numbers = itertools.count()

    def words(config="", flags=""):
        path = machine.put(f"agent-{next(numbers)}.conf", config)
        return ("-H", f"exec:{AGENT} stdio --discover {machine.root} --state {machine.root}/state "
                      f"--config {path} --kernel-log no --socket no {flags}", "--keep", 0)
    return words


def describe(rrun, words):
    return read_events(rrun("hosts", *words, "--json", "-").out)[0]


def summary(rrun, words):
    return [(each["id"], each["state"], each["model"], each["driver"], " ".join(each["features"]))
            for each in describe(rrun, words)["devices"]]


def test_each_vendors_gpu_is_found(machine, host, rrun):
    machine.pci("0000:00:02.0", "0x8086", "0x9a49", render=128)
    library = machine.put("usr/lib64/libze_intel_gpu.so.1.6.33276")
    library.with_name("libze_intel_gpu.so.1").symlink_to(library.name)
    machine.pci("0000:0a:00.0", "0x1002", "0x740f", "0x120000", render=129)
    machine.put("sys/bus/pci/devices/0000:0a:00.0/product_name", "Instinct MI210")
    machine.put("sys/module/amdgpu/version", "6.8.5")
    machine.put(AMD_NODE, "simd_count 416\ngfx_target_version 90010\ndrm_render_minor 129")
    machine.nvidia("0000:3b:00.0", 0)
    machine.pci("0000:01:00.0", "0x1a03", "0x2000", render=130)  # a server's console
    machine.pci("0000:00:0b.0", "0x8086", "0x7d1d", "0x120000")  # an NPU
    machine.pci("0000:3b:00.1", "0x10de", "0x228b", "0x040300")  # a GPU's sound card
    machine.pci("0000:5e:00.0", "0x10de", "0x2330", driver="vfio-pci")
    assert summary(rrun, host()) == [
        ("gpu0", "ready", "Intel GPU 0x9a49", "1.6.33276",
         "gpu intel gpu-intel gpu-intel-gen12 arch-intel_gpu_tgllp"),
        ("gpu1", "ready", "Instinct MI210", "6.8.5",
         "gpu amd gpu-amd gpu-amd-gfx90a arch-amd_gpu_gfx90a"),
        ("gpu2", "ready", "NVIDIA H100 80GB HBM3", "580.65.06", "gpu nvidia gpu-nvidia")]


@pytest.mark.parametrize("vendor, cause", [("0x10de", "load the nvidia module"),
                                           ("0x8086", "no working kernel driver")])
def test_a_gpu_without_a_driver_makes_its_host_sick(machine, host, rrun, vendor, cause):
    machine.pci("0000:3b:00.0", vendor, "0x2330")
    device, = describe(rrun, host())["devices"]
    assert device["state"] == "quarantined" and cause in device["reason"]
    assert cause in rrun(*host(), "true", code=125).err
    run = rrun.test(*host(), "--wait-for-hosts", 0, "/bin/true", code=125)
    assert run.results[0]["status"] == "lost"


def test_a_container_has_only_the_gpus_that_it_was_given(machine, host, rrun):
    machine.pci("0000:01:00.0", "0x10de", "0x2330", driver="nvidia")
    machine.nvidia("0000:02:00.0", 1)
    machine.nvidia("0000:03:00.0", 2)
    machine.pci("0000:04:00.0", "0x10de", "0x2330")  # the driver has given up on this one
    (machine.root / "dev/nvidia1").unlink()
    assert [each[:2] for each in summary(rrun, host())] == [("gpu0", "ready"),
                                                            ("gpu1", "quarantined")]
    (machine.root / "dev/nvidia2").unlink()
    assert [each[1] for each in summary(rrun, host())] == ["quarantined"] * 4


def test_sections_choose_and_add_to_what_is_found(machine, host, rrun):
    for minor in range(3):
        machine.nvidia(f"0000:{minor + 1:02x}:00.0", minor)
    words = host(f"""
        [device fast]
        nodes = {machine.root}/dev/nvidia2
        features = nvlink
        [Device by-address]
        PCI = 0000:01:00.0
        driver = 581
        [device other]
        nodes = /dev/null
        model = Prototype
        """)
    assert summary(rrun, words) == [
        ("fast", "ready", "NVIDIA H100 80GB HBM3", "580.65.06", "gpu nvidia gpu-nvidia nvlink"),
        ("by-address", "ready", "NVIDIA H100 80GB HBM3", "581", "gpu nvidia gpu-nvidia"),
        ("other", "ready", "Prototype", None, "gpu")]


def test_a_dead_amd_card_is_not_taken_for_its_twin(machine, host, rrun):
    machine.pci("0000:0a:00.0", "0x1002", "0x740f", render=128)
    machine.pci("0000:0b:00.0", "0x1002", "0x740f")
    config = f"[device good]\nnodes = {machine.root}/dev/dri/renderD128 {machine.put('dev/kfd')}"
    assert [each[:2] for each in summary(rrun, host(config))] == [("good", "ready")]


def test_a_section_for_a_gpu_that_is_gone_is_sick(host, rrun):
    device, = describe(rrun, host("[device gpu0]\npci = 0000:01:00.0"))["devices"]
    assert device["state"] == "quarantined" and "0000:01:00.0" in device["reason"]


def test_only_granted_gpus_are_kept(machine, host, rrun):
    machine.pci("0000:00:02.0", "0x8086", "0x9a49", render=128)
    for address, minor in (("01", 10), ("02", 2), ("03", 0)):
        machine.nvidia(f"0000:{address}:00.0", minor)

    def granted(numbers):
        return [each[0] for each in summary(rrun, host(flags=f"--granted={numbers}"))]
    assert (granted("0"), granted("1,2"), granted("none")) == (["gpu3"], ["gpu1", "gpu2"], [])
    assert "GPU 3 was granted" in rrun("hosts", *host(flags="--granted=3"), code=125).err
    for minor in (0, 2):
        (machine.root / f"dev/nvidia{minor}").unlink()
    assert granted("2") == ["gpu1"]


@pytest.mark.needs("/etc/OpenCL/vendors/pocl.icd")
def test_a_host_without_a_gpu_names_its_opencl_driver(host, rrun):
    version = subprocess.run(["dpkg-query", "-Wf${Version}", "pocl-opencl-icd"], text=True,
                             capture_output=True, check=True).stdout
    words = host("[env]\nOCL_ICD_VENDORS = /etc/OpenCL/vendors")
    for _asked_and_then_remembered in range(2):
        assert describe(rrun, words)["driver"].startswith(re.match(r"\d+\.\d+", version)[0])
    assert describe(rrun, host("[env]\nOCL_ICD_VENDORS = /nowhere"))["driver"] is None


@pytest.mark.parametrize("config, cause", [
    ("[agent]\nshare = 2", ":2: unknown setting share; did you mean shares?"),
    ("[agent]\nslots = 0", ":2: slots: '0' is not a whole number from 1"),
    ("[agent]\nallow = network", ":2: allow: 'network' is not net"),
    ("[agent]\nadmins = ann # bob", ":2: admins: a comment needs a line of its own"),
    ("[agent]\nfeatures = a,\u00a0b", ":2: this line has a no-break space"),
    ("[env]\nA\u00a0= 1", ":2: this line has a no-break space"),
    ("[devices gpu0]", ":1: unknown section [devices]; did you mean [device]?"),
    ("[device a]\n[device a]", ":2: [device a] is there twice"),
    ("[device a]\nnodes = dri/card0", ":2: 'dri/card0' must be an absolute path"),
    ("[device a]\npci = 3:0", ":2: pci: '3:0' is not an address"),
    ("[env]\nexport A = 1", ":2: 'export A' cannot be a variable's name"),
    ('[pins]\nZE_DEBUG = "1"', ":2: the quotes would be part"),
])
def test_a_bad_config_is_named_with_its_line(rrun, tmp_path, config, cause):
    write(tmp_path / "agent.conf", config)
    assert f"agent.conf{cause}" in rrun.tool(AGENT, "stdio", "--config", "agent.conf", code=2).err


def test_discovery_is_never_off_by_a_slip(machine, host, rrun):
    machine.nvidia("0000:01:00.0", 0)
    assert not summary(rrun, host(flags="--discover OFF"))
    assert "cannot look for GPUs" in rrun("hosts", *host(flags="--discover nope"), code=125).err


def test_a_newer_state_folder_is_left_alone(machine, host, rrun):
    machine.put("state/format", "2")
    assert "from a newer rrun-agent" in rrun("hosts", *host(), code=125).err
    assert os.listdir(machine.root / "state") == ["format"]


def test_a_killed_agents_work_folder_is_removed_by_the_next(start_agent):
    runner = start_agent()
    dead, = os.listdir(runner.state / "work")
    runner.kill()
    assert dead not in os.listdir(runner.start().state / "work")
    runner.stop()
    assert not os.listdir(runner.state / "work")
