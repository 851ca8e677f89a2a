"""Today's GPUs, and the parts of split ones, in written sysfs trees and with a stand-in NVML."""
import ctypes
import itertools
import os
import select
import shutil
import signal
import subprocess

import pytest
from harness import AGENT, find_processes, program, read_events, wait_until, write
from test_discovery import Machine

GIB = 1 << 30
LANDLOCK_CREATE_RULESET = 444
H100 = "NVIDIA H100 80GB HBM3"
CARD, OTHER = "0000:3b:00.0", "0000:9a:00.0"
LEVELS = ["full", "landlock", "no-namespaces", "off"]
STEERING = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK",
            "ZE_FLAT_DEVICE_HIERARCHY"]
WEDGED = f"xe {CARD}: [drm] device wedged, needs recovery\n"
RELEASED_HOLDS = """[holds]
format = 1
boot = 00000000-0000-0000-0000-000000000000

[drained]
device = gpu1
user = admin
until = 0
reason = a new fan
"""


class Server(Machine):
    def __init__(self, root):
        super().__init__(root)
        library = self.put("lib/libnvidia-ml.so.1")
        shutil.copy(program("libstandin_cards.so"), library)
        self.cards, self.starts = self.put("cards"), self.put("starts")
        self.env = (f"[env]\nLD_LIBRARY_PATH = {library.parent}\nSTANDIN_CARDS = {self.cards}\n"
                    f"STANDIN_STARTS = {self.starts}\n")
        self.numbers, self.kfd_nodes = itertools.count(), itertools.count(1)

    def tell_nvml(self, line):
        self.cards.write_text(self.cards.read_text() + line + "\n")

    def h100(self, address, minor, mig=False):
        self.nvidia(address, minor)
        self.tell_nvml(f"GPU-{minor} {address} {int(mig)} 0 80 {H100}")

    def instance(self, gpu, compute, gib, profile, is_ours=True):
        """On the card with minor 0. As in the driver, each GPU instance has nine capabilities."""
        for folder, minor in (("", gpu * 9 + 3), (f"/ci{compute}", gpu * 9 + 4 + compute)):
            self.put(f"proc/driver/nvidia/capabilities/gpu0/mig/gi{gpu}{folder}/access",
                     f"DeviceFileMinor: {minor}\nDeviceFileMode: 292\nDeviceFileModify: 1")
            node = self.root / f"dev/nvidia-caps/nvidia-cap{minor}"
            if is_ours and not node.exists():
                write(node, mode=0o444)
        if is_ours:
            self.tell_nvml(f"MIG-{gpu}-{compute} GPU-0 {gpu} {compute} {gib} {H100} MIG {profile}")

    def mig(self):
        self.h100(CARD, 0, mig=True)
        self.instance(2, 0, 40, "3g.40gb")
        self.instance(13, 0, 10, "1g.10gb")

    def mi300(self, address, render, partitions=8):
        self.pci(address, "0x1002", "0x74a1", "0x120000", render=render)
        card = f"sys/bus/pci/devices/{address}"
        self.put(f"{card}/current_compute_partition", {1: "SPX", 2: "DPX", 8: "CPX"}[partitions])
        self.put(f"{card}/mem_info_vram_total", str(192 * GIB))
        self.put("dev/kfd")
        self.put("sys/class/kfd/kfd/topology/nodes/0/properties",
                 "simd_count 0\ngfx_target_version 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0")
        for number in range(8):
            self.put(f"dev/dri/renderD{render + number}")  # these exist in every mode
        for number in range(partitions):
            node = f"sys/class/kfd/kfd/topology/nodes/{next(self.kfd_nodes)}"
            self.put(f"{node}/properties",
                     f"gfx_target_version 90402\nlocation_id {int(address[5:7], 16) << 8 | number}"
                     f"\ndomain 0\ndrm_render_minor {render + number}")
            self.put(f"{node}/mem_banks/0/properties",
                     f"heap_type 1\nsize_in_bytes {192 * GIB // partitions}")

    def intel(self, address, product, render, folders=()):
        self.pci(address, "0x8086", product, "0x038000", render=render)
        for folder in folders:
            self.put(f"sys/bus/pci/devices/{address}/{folder}/id")

    def pvcs(self):
        """One as xe shows it, and one as i915 does."""
        self.intel(CARD, "0x0bd5", 129, ["tile0", "tile1"])
        self.intel(OTHER, "0x0bd5", 130, ["drm/card2/gt/gt0", "drm/card2/gt/gt1"])

    def login(self, config="", flags=""):
        """rrun's words for an agent that starts for each call."""
        path = self.put(f"agent-{next(self.numbers)}.conf", self.env + config)
        return ("-H", f"exec:{AGENT} stdio --discover {self.root} --state {self.root}/state "
                      f"--config {path} --kernel-log no --socket no {flags}", "--keep", 0)


@pytest.fixture
def server(lab):
    return Server(lab.new_folder("server-"))


@pytest.fixture
def daemon(server, start_agent):
    return lambda config="", kernel_log="no", **keys: start_agent(
        discover=server.root, kernel_log=kernel_log, slots=8, allow=" ".join(LEVELS[1:]),
        config=server.env + config, **keys)


@pytest.fixture
def kmsg(server):
    os.mkfifo(server.root / "kmsg")
    (server.root / "kmsg").chmod(0o666)
    return server.root / "kmsg"


@pytest.fixture
def found(server, rrun):
    def devices(*arguments, **options):
        event, = read_events(rrun("hosts", *server.login(*arguments, **options), "--json", "-").out)
        return {device["id"]: device for device in event["devices"]}
    return devices


def steering(rrun, *words, **options):
    variables = dict(line.split("=", 1) for line in rrun(*words, "printenv", **options)
                     .out.splitlines())
    return [variables[name] for name in STEERING if name in variables]


def states(devices):
    return {id: device["state"] for id, device in devices.items()}


def test_intels_products_have_lits_names(server, found):
    products = {"0x7d55": ("mtl", "mtl_h"), "0x7d45": ("mtl", "mtl_u"), "0x7d51": ("arl", "arl_h"),
                "0x7d67": ("arl", "mtl_u"), "0x64a0": ("lnl", "lnl_m"), "0xb080": ("ptl", "ptl_h"),
                "0xb090": ("ptl", "ptl_u"), "0x4f80": ("dg2", "acm_g10"),
                "0x4f87": ("dg2", "acm_g11"), "0x56c1": ("dg2", "acm_g11"),
                "0x56b3": ("dg2", "acm_g12"), "0xe20b": ("bmg", "bmg_g21"),
                "0xe223": ("bmg", "bmg_g31"), "0xa7a0": ("gen12", "adl_p"),
                "0x4692": ("gen12", "adl_s"), "0x0bd6": ("pvc", "pvc")}
    for number, product in enumerate([*products, "0xe2ff", "0x1234"]):
        # A second GT is a media engine on these, and no tile.
        server.intel(f"0000:{number + 1:02x}:00.0", product, 128 + number,
                     ["drm/card0/gt/gt0", "drm/card0/gt/gt1"] if product == "0x7d55" else [])
    assert [device["features"][3:] for device in found().values()] == [
        *([f"gpu-intel-{family}", f"arch-intel_gpu_{name}"] for family, name in products.values()),
        ["gpu-intel-bmg"], []]


def test_the_compute_capability_is_a_feature_and_costs_a_login_nothing(server, found, rrun):
    server.h100(CARD, 0)
    server.nvidia(OTHER, 1)
    server.put(f"proc/driver/nvidia/gpus/{OTHER}/information",
               "GPU UUID: GPU-????????-????\nDevice Minor: 1")
    server.tell_nvml(f"GPU-1 {OTHER} 0 0 32 NVIDIA GeForce RTX 5090")
    assert [device["features"][3:] for device in found().values()] == [
        ["sm_90", "arch-nvidia_gpu_sm_90"], ["sm_120", "arch-nvidia_gpu_sm_120"]]
    assert steering(rrun, *server.login(), "--require", "sm_120", "--sandbox", "off") == ["GPU-1"]
    assert server.starts.read_text().count(".") == 1
    kept = server.root / "state/nvml-1"
    kept.write_text("another-boot" + kept.read_text())
    assert found()["gpu0"]["memory_bytes"] == 80 * GIB and server.starts.read_text().count(".") == 2


def test_nodes_that_are_missing_after_a_boot_are_made(server, found, rrun):
    server.mig()
    shutil.move(server.root / "dev", server.root / "later")
    server.put("later/nvidia-uvm-tools")
    shutil.copytree(server.root / "later", server.root / "dev",
                    ignore=shutil.ignore_patterns("nvidia-uvm*"))
    assert "nvidia-modprobe -u" in found()["gpu0"]["reason"]
    shutil.rmtree(server.root / "dev")
    write(server.root / "usr/bin/nvidia-modprobe", f"""#!/bin/sh
        cd {server.root}; mkdir -p dev/nvidia-caps; echo "$*" >>calls
        case "$*" in
        "-u -c 0") cp -p later/nvidia-uvm* dev;;
        "-c 255 -c 0") cp -p later/nvidia0 later/nvidiactl dev;;
        "-f /proc/driver/nvidia/"*)
            cp -p later/nvidia-caps/nvidia-cap$(sed -n 's/.*Minor: //p' .$2) dev/nvidia-caps;;
        esac""", 0o755)
    assert states(found()) == {"gpu0": "ready", "gpu0.1": "ready"}
    (server.root / "calls").unlink()
    rrun(*server.login(), "cat", server.root / "dev/nvidia-uvm-tools")
    assert not (server.root / "calls").exists()


def test_mig_instances_are_devices(server, found, rrun):
    server.h100(CARD, 0, mig=True)
    server.h100(OTHER, 1)
    assert states(found()) == {"gpu0": "quarantined", "gpu1": "ready"}
    assert "nvidia-smi mig" in found()["gpu0"]["reason"]
    server.instance(1, 0, 40, "3g.40gb", is_ours=False)
    assert "/dev/nvidia-caps" in found()["gpu0"]["reason"]
    server.instance(13, 0, 10, "1g.10gb")
    assert list(found()) == ["gpu0", "gpu1"]
    for compute in range(2):
        server.instance(5, compute, 20, "1c.2g.20gb")
    starts = found() and server.starts.read_text()
    assert [(id, each["state"], each["model"], each["memory_bytes"] / GIB, each["features"][5:])
            for id, each in found().items()] == [
        ("gpu0", "ready", f"{H100} MIG 1c.2g.20gb", 10, ["mig", "mig-1c.2g.20gb"]),
        ("gpu0.1", "ready", f"{H100} MIG 1c.2g.20gb", 10, ["mig", "mig-1c.2g.20gb"]),
        ("gpu0.2", "ready", f"{H100} MIG 1g.10gb", 10, ["mig", "mig-1g.10gb"]),
        ("gpu1", "ready", H100, 80, [])]
    assert steering(rrun, *server.login(), "--require", "mig-1g.10gb") == ["MIG-13-0"]
    assert server.starts.read_text() == starts
    server.cards.unlink()
    (server.root / "state/nvml-1").unlink()
    assert "NVML does not name" in found()["gpu0"]["reason"]


def test_a_gpu_that_the_driver_excludes_is_not_ready(server, found):
    server.nvidia(CARD, 0)
    server.put(f"proc/driver/nvidia/gpus/{CARD}/information",
               "GPU UUID: GPU-0\nDevice Minor: 0\nGPU Excluded:\t Yes")
    assert "NVreg_ExcludedGpus" in found()["gpu0"]["reason"]


UNFIT = {f"0 2 80 {H100}": "prohibited", "0 0 80 mismatch": "different versions",
         "0 0 80 lost": "off the bus", f"1 0 80 {H100}": "MIG mode"}
EXCLUSIVE, FIT = f"0 3 80 {H100}", f"0 0 80 {H100}"


def set_first_card(server, facts):
    server.cards.write_text(f"GPU-0 {CARD} {facts}\nGPU-1 {OTHER} {FIT}\n")


def test_a_gpu_that_nvml_shows_as_unfit_is_not_ready(server, found):
    server.nvidia(CARD, 0)
    server.nvidia(OTHER, 1)
    for facts, reason in UNFIT.items():
        set_first_card(server, facts)
        first, other = found().values()
        assert first["state"] == "quarantined" and reason in first["reason"]
        assert (other["state"] == "ready" and "sm_90" in other["features"]) == (
            "mismatch" not in facts)
    set_first_card(server, EXCLUSIVE)
    for config in ("", "[device gpu0]\nshares = 4\n[device gpu1]"):
        assert [(each["state"], each["shares"]) for each in found(config, "--shares 4").values()
                ] == [("ready", 1), ("ready", 4)]


@pytest.mark.parametrize("facts", UNFIT)
def test_a_login_renews_old_answers_and_does_not_wait_for_them(server, found, rrun, facts):
    server.h100(CARD, 0)
    found()
    kept = server.root / "state/nvml-1"
    os.utime(kept, (1, 1))
    server.cards.unlink()
    os.mkfifo(server.cards)
    with open(server.cards, "r+b", buffering=0) as gate:  # NVML's start waits until this closes
        call = rrun.start(*server.login(), "sh", "-c", "echo running; cat", stdin=subprocess.PIPE)
        call.expect("running")
        gate.write(f"GPU-0 {CARD} {facts}\n".encode())
        wait_until(lambda: not select.select([gate], [], [], 0)[0], "NVML's start")
    wait_until(lambda: kept.stat().st_mtime != 1, "the new answers")
    call.finish(input=b"")
    server.cards.unlink()
    set_first_card(server, facts)
    assert UNFIT[facts] in found()["gpu0"]["reason"]


def test_a_failure_has_a_daemon_look_at_its_gpus_again(server, daemon, connect, rrun, ask):
    server.mig()
    server.h100(OTHER, 1)
    server.h100("0000:a0:00.0", 2)
    server.mi300("0000:b0:00.0", 128, partitions=1)
    server.mi300("0000:c0:00.0", 136, partitions=1)
    agent = daemon(shares=4)
    alice = connect(agent)
    before = server.cards.read_text()
    server.cards.write_text(before.replace("MIG-13-0", "MIG-other")
                            .replace(f"{OTHER} 0 0", f"{OTHER} 0 3")
                            .replace("a0:00.0 0 0", "a0:00.0 0 2"))
    mode = server.put("sys/bus/pci/devices/0000:b0:00.0/current_compute_partition", "CPX")
    rrun(agent, "false", code=1)
    assert sum("split another way" in outage for outage in alice.until_outages(3)) == 2
    assert [(each["state"], each["shares"]) for each in ask("hosts", agent).devices.values()] == [
        ("ready", 4), ("quarantined", 4), ("ready", 1), ("quarantined", 4), ("quarantined", 4),
        ("ready", 4)]
    server.cards.write_text(before)
    mode.write_text("SPX\n")
    agent.signal(signal.SIGHUP)
    alice.until_outages(0)


def test_an_mi300s_partitions_are_devices(server, found):
    server.mi300(CARD, 128)
    server.mi300(OTHER, 136, partitions=1)
    devices = found()
    assert list(devices) == ["gpu0", *(f"gpu0.{number}" for number in range(1, 8)), "gpu1"]
    assert [each["memory_bytes"] / GIB for each in devices.values()] == [24] * 8 + [192]
    assert devices["gpu0.7"]["features"][3:] == [
        "partition", "gpu-amd-cpx", "gpu-amd-gfx942", "arch-amd_gpu_gfx942"]
    assert list(found(flags="--granted=2,8")) == ["gpu0.2", "gpu1"]
    for node in (server.root / "dev/dri").iterdir():  # as in a container that was given one
        if node.name != "renderD131":
            node.unlink()
    assert [(id, each["state"], each["memory_bytes"]) for id, each in found().items()] == [
        ("gpu0", "ready", 24 * GIB)]


@pytest.mark.parametrize("level", LEVELS)
def test_a_test_gets_only_its_own_part(server, daemon, rrun, level):
    server.intel("0000:00:02.0", "0x9a49", 128)
    server.pvcs()
    server.h100("0000:a0:00.0", 0, mig=True)
    server.instance(2, 0, 40, "3g.40gb")
    server.instance(13, 0, 10, "1g.10gb")
    server.mi300("0000:b0:00.0", 136)
    server.mi300("0000:c0:00.0", 144)
    if level == "landlock" and ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, 1) < 1:
        pytest.skip("this kernel has no Landlock")
    # These nodes are not in /dev, and that level shows nothing else unless it is told to.
    agent = daemon(**({"system": server.root / "dev"} if level == "landlock" else {}))
    nodes = sorted(path for path in server.root.glob("dev/**/*") if path.is_file())
    script = (f"for node in {' '.join(map(str, nodes))}; do true 2>/dev/null <$node && "
              f"echo ${{node##*/}}; done; echo {' '.join('$' + name for name in STEERING)}")

    def sees(device):
        *names, variables = rrun(agent, "--sandbox", level, "--device", device, "sh",
                                 input=script.encode()).out.splitlines()
        return variables if level in LEVELS[2:] else (" ".join(sorted(names)), variables)
    assert [sees(device) for device in ("gpu2.1", "gpu3.1", "gpu5.2")] == (
        ["3 FLAT", "MIG-13-0", "10"] if level in LEVELS[2:] else
        [("renderD130", "1 FLAT"),
         ("nvidia-cap120 nvidia-cap121 nvidia-uvm nvidia0 nvidiactl", "MIG-13-0"),
         ("kfd renderD146", "")])


def test_a_tests_own_mask_counts_the_tiles_that_it_holds(server, daemon, rrun):
    server.pvcs()
    agent = daemon()
    second, both = ["--device", "gpu1.1"], ["--gpus", 2, "--device", "gpu0.1", "--device", "gpu1"]
    composite = ["-e", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"]
    assert steering(rrun, agent, *second, env={"ZE_AFFINITY_MASK": "0"}) == ["1", "FLAT"]
    assert steering(rrun, agent, *second, *composite) == ["0.1", "COMPOSITE"]
    assert steering(rrun, agent, *both) == ["1,2", "FLAT"]
    assert steering(rrun, agent, *both, *composite, "-e", "ZE_AFFINITY_MASK=1")[0] == "1.0"
    assert steering(rrun, agent, *second, *composite, "-e", "ZE_AFFINITY_MASK=0.0")[0] == "0.0"


def test_sections_stand_for_a_card_or_for_a_part(server, found, rrun):
    server.pvcs()
    server.mi300("0000:b0:00.0", 136, partitions=2)
    config = f"""
        [device a]
        pci = {CARD}
        features = near
        [device gpu1]
        whole = yes
        [device half]
        nodes = {server.root}/dev/dri/renderD137
        [device gpu2.1]
        [device gpu2.5]
        [device all]
        pci = 0000:b0:00.0
        whole = yes
        """
    devices = found(config)
    assert states(devices) == {"a": "ready", "a.1": "ready", "gpu1": "ready", "half": "ready",
                               "gpu2.1": "ready", "gpu2.5": "quarantined", "all": "quarantined"}
    assert devices["a.1"]["features"][3:] == [
        "gpu-intel-pvc", "gpu-intel-pvc-2T", "arch-intel_gpu_pvc", "tile", "near"]
    assert steering(rrun, *server.login(config), "--device", "gpu1") == []
    assert steering(rrun, *server.login(config), "--gpus", 2, "--device", "a.1", "--device",
                    "gpu1") == ["1,2,3", "FLAT"]
    assert list(found(flags="--granted=1")) == ["gpu1", "gpu1.1"]


@pytest.mark.parametrize("kind", ["mig", "pvcs", "mi300"])
def test_each_part_has_its_own_lock(server, rrun, kind):
    getattr(server, kind)(*((CARD, 128) if kind == "mi300" else ()))
    holder = rrun.start(*server.login(), "--device", "gpu0.1", "sh", "-c", "echo holding; cat",
                        stdin=subprocess.PIPE)
    holder.expect("holding")
    rrun(*server.login(), "--device", "gpu0", "true")
    rival = rrun.start(*server.login(), "-v", "--device", "gpu0.1", "true")
    rival.expect("waiting for a free GPU", "stderr")
    holder.finish(input=b"")
    rival.finish()


def test_a_tile_counts_only_its_own_memory(server, daemon, rrun):
    server.pvcs()
    agent = daemon(f"[device gpu0]\npci = {CARD}\nmemory = 64G\nshares = 2")
    events = rrun.home / "events.jsonl"
    call = rrun.start(agent, "--json", events, "--device", "gpu0.1", "cat", "-u",
                      stdin=subprocess.PIPE)
    pid, = wait_until(lambda: find_processes("-u", agent.pid))
    server.put(f"proc/{pid}/fdinfo/3", f"drm-client-id:\t7\ndrm-pdev:\t{CARD}\n"
                                       "drm-total-vram0:\t9216 MiB\ndrm-total-vram1:\t40960 MiB")

    def lacks_room():
        other = rrun.start(agent, "-v", "--device", "gpu0.1", "--gpu-memory", "30G", "true")
        return "waiting for a free GPU" in other.expect(f" on {agent.url}", "stderr")
    wait_until(lacks_room, "the agent to see that")
    rrun(agent, "--device", "gpu0", "--gpu-memory", "60G", "true")
    call.finish(input=b"")
    assert read_events(events, "result")[0]["gpu_memory_bytes"] == 40 * GIB


def test_a_hold_on_a_card_covers_its_parts(server, daemon, ask):
    server.pvcs()
    agent = daemon()

    def after_restart(holds=None):
        agent.stop()
        if holds:
            os.chown(write(agent.state / "holds", holds), agent.uid, -1)
        return list(states(ask("hosts", agent.start()).devices).values())
    assert after_restart(RELEASED_HOLDS) == ["ready", "ready", "drained", "drained"]
    ask("resume", agent, "--device", "gpu1.1", user="admin")
    ask("drain", agent, "--device", "gpu0", "--reason", "dust", user="admin")
    assert after_restart() == ["drained", "drained", "drained", "ready"]


def test_a_drain_waits_for_all_parts_of_a_card(server, daemon, connect, rrun, lab):
    server.pvcs()
    agent = daemon()
    alice = connect(agent)
    running = alice.start(on=["gpu0.1"]).until("RUNNING")
    drain = rrun.start("drain", agent, "--identity", lab.admin(), "--device", "gpu0", "--reason",
                       "dust", "--wait", "--json", "-")
    alice.until_outages(2)
    running.finish()
    host, = read_events(drain.finish().out)
    assert [device["shares_used"] for device in host["devices"]] == [0] * 4


def test_a_card_is_reset_once_and_only_when_all_its_parts_are_idle(server, daemon, connect, kmsg):
    server.pvcs()
    trail = server.put("trail")
    alice = connect(daemon(kernel_log=kmsg, reset=f"echo $RRUN_DEVICE $ZE_AFFINITY_MASK >>{trail}"))
    running = alice.start(on=["gpu0.1"]).until("RUNNING")
    kmsg.write_text(WEDGED)
    assert all("needs recovery" in outage for outage in alice.until_outages(2))
    assert alice.start().finish().devices == ["gpu1"] and not trail.read_text().split()
    assert running.finish().exit.disturbed
    alice.until_outages(0)
    assert trail.read_text().split() == ["gpu0", "0"]


@pytest.mark.parametrize("line, disturbed", [
    (f"amdgpu {OTHER}: amdgpu: MES might be in unrecoverable state, issue a GPU reset", "gpu1"),
    (f"NVRM: Xid (PCI:{CARD[:-2]}): 109, pid=7", "gpu0"),
    (f"NVRM: Xid (PCI:{CARD[:-2]} GPU-I:13 GPU-CI:00): 109, pid=7", None)])
def test_a_hang_disturbs_all_parts_of_its_card(server, daemon, connect, kmsg, line, disturbed):
    server.mig()
    server.mi300(OTHER, 128, partitions=2)
    alice = connect(daemon(kernel_log=kmsg))
    jobs = {id: alice.start(on=[id]).until("RUNNING")
            for id in ("gpu0", "gpu0.1", "gpu1", "gpu1.1")}
    kmsg.write_text(line + "\n")
    assert [id for id, job in jobs.items() if job.finish().exit.disturbed] == (
        [disturbed, f"{disturbed}.1"] if disturbed else [])
    assert not alice.outages
