"""CUDA at the Landlock level, where no mount hides a device."""
import importlib.util
import os
import sys

from kit import NOBODY, Host, check, compare, interleave, run, runner

TORCH = """
import torch
data = torch.utils.data.DataLoader(torch.ones(64, 8), batch_size=8, num_workers=2, pin_memory=True)
print(int(sum(batch.cuda().sum() for batch in data)))
"""


def try_level(host: Host) -> list[str]:
    command = ["rrun", *host, "--sandbox", "landlock"]
    assert run(*command, "./probe", "compute").stdout == "right\n"
    # Without rrun's variable, only Landlock keeps CUDA from the device.
    count = ["sh", "-c", 'unset CUDA_VISIBLE_DEVICES; exec "$0" count', "./probe"]
    counts = [run(*command, "--gpus", gpus, *words).stdout
              for gpus in (1, 0) for words in (["./probe", "count"], count)]
    assert counts == ["1\n", "1\n", "0\n", "0\n"], counts
    ours, full = interleave(10, [*command, "./probe", "compute"],
                            ["rrun", *host, "./probe", "compute"])
    return [compare("ms at this level, and as bare in the full sandbox",
                    *([each.seconds * 1000 for each in runs] for runs in (ours, full)))]


@check
def landlock(_: Host) -> str:
    with runner("landlock", "--allow", "landlock") as host:
        findings = run("rrun", "doctor", *host, code=None).stdout.splitlines()
        lines = [line.strip() for line in findings if "landlock" in line] + try_level(host)
    if os.geteuid() == 0:
        with runner("landlock-nobody", "--allow", "landlock", user=NOBODY, group=NOBODY,
                    extra_groups=[]) as host:
            lines += [f"as nobody: {line}" for line in try_level(host)]
    return "\n".join(["CUDA passes, and sees no device with --gpus 0", *lines])


@check
def landlock_tools(_: Host) -> str:
    with runner("landlock-tools", "--allow", "landlock") as host:
        command = ["rrun", *host, "--sandbox", "landlock"]
        lines = [run(*command, "nvidia-smi", "-L").stdout.strip()]
        if importlib.util.find_spec("torch"):
            done = run(*command, sys.executable, "-c", TORCH)
            assert done.stdout == "512\n", done
            lines.append(f"PyTorch with two loading processes passes in {done.seconds:.1f} s")
    return "\n".join(lines)
