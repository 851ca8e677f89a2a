"""Runners with a stand-in GPU and a stripped stand-in driver, and what their logs say."""
import re
import shlex
import subprocess

from harness import Device, program

OLD_DRIVER, NEW_DRIVER = "1.6.33276", "1.6.33578"


def install_driver(folder, version):
    """Installs the driver as a vendor would: stripped, under a versioned name, with a link."""
    for old in folder.iterdir():
        old.unlink()
    real = folder / f"libstandin_driver.so.{version}"
    subprocess.run(["strip", "-o", real, program("libstandin_driver.so")], check=True)
    real.chmod(0o755)
    (folder / "libstandin_driver.so").symlink_to(real.name)


def start_gpu_runner(start, lab, version=OLD_DRIVER, env="", devices=("gpu0",), **keys):
    folder = lab.new_folder("driver-")
    install_driver(folder, version)
    gpus = [Device(name, shares=2, model="Iris Xe", features="gpu-intel-gen12", driver=version)
            for name in devices]
    runner = start(devices=gpus, config=f"[env]\nLD_LIBRARY_PATH = {folder}\n{env}\n", **keys)
    runner.driver_folder = folder
    return runner


def repro_words(log):
    """The arguments of the log's last repro line, as a shell would split it."""
    lines = re.findall(r"rrun (repro .*)", log)
    assert lines, f"there is no repro line in:\n{log}"
    return shlex.split(lines[-1])


def job_of(rrun, runner, *command, code=0, **options):
    """Runs one program, and gives its JOB@HOST."""
    run = rrun("-v", runner, *command, code=code, **options)
    return f"{re.search(r'as job ([0-9a-f]+)', run.err)[1]}@{runner.url}"
