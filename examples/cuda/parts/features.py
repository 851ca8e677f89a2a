"""What the agent finds out about the real GPU, against nvidia-smi. It only reads."""
import glob
import json
import shutil
from pathlib import Path

from kit import Host, check, interleave, run, runner


@check
def gpu_features(_: Host) -> str:
    query = "--query-gpu=compute_cap,mig.mode.current,uuid"
    capability, mig, uuid = run("nvidia-smi", query, "--format=csv,noheader") \
        .stdout.splitlines()[0].split(", ")
    with runner("features") as host:
        device = json.loads(run("rrun", "hosts", *host, "--json", "-").stdout)["devices"][0]
        kept = Path("../features/state/nvml-1").read_text()
        seen = (f"nvidia-smi: {capability}, MIG {mig}\nrrun: {device}\nNVML: {kept}\nin /proc: "
                f"{glob.glob('/proc/driver/nvidia/capabilities/**', recursive=True)}")
        sm = "sm_" + capability.replace(".", "")
        assert {sm, f"arch-nvidia_gpu_{sm}"} <= set(device["features"]), seen
        assert device["state"] == "ready", seen
        assert ("mig" in device["features"]) == (mig == "Enabled"), seen
        facts = kept.splitlines()[0].split("\t")
        assert ("mig off" in facts) == (mig == "Disabled") and f"uuid {uuid}" in facts, seen
        assert run("rrun", *host, "--require", sm, "./probe", "compute").stdout == "right\n"
        refusal = run("rrun", *host, "--require", "sm_10", "true", code=None)
        assert refusal.returncode and "sm_10" in refusal.stderr, refusal

    # An agent that starts for each login asks NVML only the first time.
    state = Path("../features-login").resolve()
    agent = f"exec:{shutil.which('rrun-agent')} stdio --socket no --state {state}"
    hosts = ["rrun", "hosts", "--keep", "0", "--json", "-", "-H"]
    first = run(*hosts, agent)
    written = (state / "nvml-1").stat().st_mtime_ns
    later, blind = interleave(9, [*hosts, agent], [*hosts, f"{agent} --discover no"])
    assert all(sm in each.stdout for each in later), later
    assert (state / "nvml-1").stat().st_mtime_ns == written, "a later login asked NVML again"
    medians = [sorted(each.seconds for each in runs)[4] * 1000 for runs in (later, blind)]
    return (f"{seen}\nms for a login: the first {first.seconds * 1000:.0f}, later ones "
            f"{medians[0]:.1f}, without looking for GPUs {medians[1]:.1f}, n=9")
