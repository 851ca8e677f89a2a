"""A result names the driver that the test had."""
import signal
import subprocess

import pytest
from standins import ASKS_OPENCL, LEVEL_ZERO, POCL, intel_machine, library, pocl, run_one

from harness import Device, read_events, wait_until, write


@pytest.mark.needs(POCL)
def test_the_callers_own_pocl_is_named_and_not_the_runners(rrun, agent, compile_c, outside):
    asks, version = compile_c(ASKS_OPENCL), pocl(outside, "7.1")
    env = {"OCL_ICD_VENDORS": outside / "etc/OpenCL/vendors"}
    result = run_one(rrun, agent, asks, env=env)
    assert result["out"].splitlines() == [result["model"], result["driver"]]
    assert result["driver"] == version
    assert result["driver_from"] == str(outside / "lib" / POCL.name)

    result = run_one(rrun, agent, asks)
    assert result["out"].splitlines() == [result["model"], result["driver"]]
    assert result["driver"] != version and "driver_from" not in result
    assert "driver" not in run_one(rrun, agent, asks, env={"OCL_ICD_VENDORS": "/nowhere"})


@pytest.mark.parametrize("options", [[], ["--no-evidence"], ["--send", "."],
                                     ["--send", ".", "--sandbox", "off"]])
def test_of_several_that_are_there_the_opened_one_is_named(rrun, start_agent, loads, options):
    """On demand at first, then remembered, and with the other's file sent too."""
    runner = start_agent(allow="off")
    for version in ("2023.16.6.0", "2025.20.6.0"):
        library(rrun.cwd / version, "libintelocl.so", version)
    write(rrun.cwd / "choose", '#!/bin/sh\nexec ./loads "./$V/libintelocl.so"', 0o755)
    for version in ("2023.16.6.0", "2025.20.6.0", "2023.16.6.0"):
        result = run_one(rrun, runner, "./choose", "-e", f"V={version}", *options)
        assert (result["out"], result["driver"], result["model"]) == (
            f"{version}\n", version, "Intel(R) OpenCL")


@pytest.mark.parametrize("name, source, version", [
    ("libintelocl.so.2025.20.6.0",
     '__attribute__((section("version"))) const char text[] = "2025.20.6.0.04_224945";',
     "2025.20.6.0.04_224945"),
    # Across the end of the first piece that is read.
    ("libigdrcl.so", 'const struct { char before[262139], text[30]; } all = '
                     '{ "1.2", "22.43.24595" };', "22.43.24595"),
    ("libze_intel_gpu.so.1", "int nothing;", None),
])
def test_a_version_is_read_from_the_librarys_text(rrun, agent, compile_c, name, source, version):
    driver = compile_c(source, name, "-shared")
    assert run_one(rrun, agent, f"cp {driver} /tmp", "--send", driver).get("driver") == version


def test_rules_logs_and_diff_go_by_the_loaded_driver(rrun, agent, loads, outside):
    def run(version, tag, *options, **more):
        driver = library(outside / version / "lib", "libacme.so.1", version, tag)
        env = {"OCL_ICD_VENDORS": write(outside / version / "icd/a.icd", f"{driver}\n").parent}
        return run_one(rrun, agent, "sh -c './loads $(cat $OCL_ICD_VENDORS/*.icd)'", *options,
                       env=env, **more)
    write(rrun.cwd / "known.txt", "xfail * if driver > 90 && driver < 92\n")
    good = run("92.0", "works", "--expect", "known.txt")
    assert (good["status"], good["driver"]) == ("pass", "92.0")
    assert run("91.5", "crashes", "--expect", "known.txt")["status"] == "xfail"

    bad = run("91.5", "crashes", code=1)
    shown = rrun("show", bad["test"]).out
    assert f"driver: 91.5, libacme.so.91.5, from {outside}/91.5/lib/" in shown
    assert "OpenCL CPU" not in shown
    changes = rrun("diff", agent, good["job"], bad["job"], code=None).out
    assert "driver OpenCL CPU\n  - 92.0, " in changes and "\n  + 91.5, " in changes


def test_a_test_that_holds_a_gpu_has_that_gpus_driver(rrun, start_agent, loads):
    """SYCL opens the CPU's driver too, wherever it runs."""
    runner = start_agent(devices=[Device("gpu0", driver="1.6.100", features="gpu-intel")])
    cpu = library(rrun.cwd, "libintelocl.so", "2025.20.6.0")
    gpu = library(rrun.cwd, LEVEL_ZERO, "1.6.200", "crashes")
    assert run_one(rrun, runner, f"./loads {cpu}")["driver"] == "1.6.100"
    crashed = rrun(runner, "--send", gpu, loads, cpu, gpu, code=-signal.SIGABRT)
    assert f"driver: 1.6.200, Intel Level Zero, from {gpu}" in crashed.err
    assert "1.6.100" not in crashed.err


@pytest.fixture
def upgradable(start_agent, lab):
    """A runner whose driver only its LD_LIBRARY_PATH leads to, and that folder."""
    root, folder = intel_machine(lab.new_folder("machine-")), lab.new_folder("neo-")
    library(folder, LEVEL_ZERO, "1.6.100")
    return start_agent(discover=root, config=f"[env]\nLD_LIBRARY_PATH = {folder}\n"), folder


def test_an_upgrade_under_a_running_agent_shows_at_once(rrun, upgradable, loads):
    runner, folder = upgradable
    write(rrun.cwd / "known.txt", "xfail * if driver < 1.6.200\n")
    command = f"sh -c './loads {LEVEL_ZERO} | grep 1.6.200'"
    result = run_one(rrun, runner, command, "--expect", "known.txt")
    assert (result["status"], result.get("driver")) == ("xfail", "1.6.100")

    library(folder, LEVEL_ZERO, "1.6.200")
    result = run_one(rrun, runner, command, "--expect", "known.txt")
    assert (result["status"], result["driver"]) == ("pass", "1.6.200")
    (host,) = read_events(rrun("hosts", runner, "--json", "-").out)
    assert host["devices"][0]["driver"] == "1.6.200"


def test_a_keeper_hears_of_an_upgrade_with_no_job_run(rrun, upgradable):
    runner, folder = upgradable
    rrun(runner, "--keep", "60", "true")
    library(folder, LEVEL_ZERO, "1.6.200")
    words = (runner, "--keep", "60", "--require", "driver >= 1.6.200", "true")
    wait_until(lambda: rrun(*words, code=None).code == 0, "the new version to be known")


def test_an_upgrade_during_a_test_is_not_what_it_ran_on(rrun, upgradable, loads, tmp_path):
    runner, folder = upgradable
    running = rrun.start(runner, "--json", "result.json", "sh", "-c",
                         f"./loads {LEVEL_ZERO}; read line", stdin=subprocess.PIPE)
    running.expect("1.6.100\n")
    library(folder, LEVEL_ZERO, "1.6.200")
    assert "changed from 1.6.100 to 1.6.200 while it ran" in running.finish(0, b"\n").err
    assert read_events(tmp_path / "result.json", "result")[0]["driver"] == "1.6.100"
