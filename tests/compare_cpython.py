#!/usr/bin/python3
"""Runs CPython's tests of the system's interfaces bare and under rrun, and compares each result.

It fails on a difference that docs/sandbox.md does not list. It needs root, and Debian's
libpython3.11-testsuite, either installed or as ./dev test unpacks it.
"""
import argparse
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from harness import RRUN, SOURCE, linux, network
from harness.agents import SYSTEM_PATH

MODULES = ["os", "posix", "signal", "subprocess", "shutil", "mmap", "fcntl", "socket"]
SAMPLES = Path(os.environ.get("RRUN_TEST_SAMPLES", SOURCE / "build/samples"))
CPYTHON_TESTS = Path("/usr/lib/python3.11/test")
NOBODY = 65534  # whom a root agent's tests run as


def enter_own_machine(folder):
    """Leaves the tests no way out: only loopback, no name server, no socket to a hypervisor."""
    network.leave_machine_network()
    linux.enter_mount_namespace()
    linux.mount_tmpfs("/run")
    if os.path.exists("/dev/vsock"):
        linux.bind("/dev/null", "/dev/vsock")
    (folder / "nsswitch.conf").write_text("hosts: files\n")
    linux.bind(folder / "nsswitch.conf", "/etc/nsswitch.conf")
    if not (CPYTHON_TESTS / "test_os.py").exists():
        linux.mount("overlay", CPYTHON_TESTS, "overlay",
                    options=f"lowerdir={SAMPLES}{CPYTHON_TESTS}:{CPYTHON_TESTS}")


def run_module(module, launcher, folder):
    """Gives each test's status, and what it said. No resource is enabled, so no network either."""
    work = Path(tempfile.mkdtemp(dir=folder))
    os.chown(work, NOBODY, NOBODY)
    # On a kernel without UDP-Lite, those tests crash CPython's test runner, bare too.
    run = subprocess.run(
        [*launcher, "/usr/bin/python3.11", "-m", "test", "--junit-xml", "results.xml",
         "--ignore", "*UDPLITE*", f"test_{module}"],
        cwd=work, env={"PATH": SYSTEM_PATH, "HOME": str(work), "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
        preexec_fn=None if launcher else lambda: linux.become(NOBODY))
    results = {}
    if (work / "results.xml").exists():
        for case in ElementTree.parse(work / "results.xml").iter("testcase"):
            end = next((part for part in case if part.tag in ("skipped", "failure", "error")), None)
            results[case.get("name").removeprefix("test.")] = (
                ("passed", "") if end is None else (end.tag, end.get("message") or end.text or ""))
    if not any(status == "passed" for status, _ in results.values()):
        sys.exit(f"no test of test_{module} passed:\n{run.stdout}{run.stderr[-4000:]}")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help=f"default: {' '.join(MODULES)}")
    parser.add_argument("--sandbox", default="full", help="the level to compare; default: full")
    options = parser.parse_args()
    if not linux.IS_ROOT:
        sys.exit("run this as root")
    listed = re.findall(r"`(test_\w+\.[\w.*]+)`", (SOURCE / "docs/sandbox.md").read_text())
    os.umask(0o022)
    unlisted = 0
    with tempfile.TemporaryDirectory(prefix="rrun-cpython-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        enter_own_machine(folder)
        launcher = [RRUN, "-H", "local", "--keep", "0", "--gpus", "0", "--home", folder / "rrun",
                    "--sandbox", options.sandbox]
        for module in options.modules:
            bare, sandboxed = run_module(module, [], folder), run_module(module, launcher, folder)
            tests, differing = sorted(bare.keys() | sandboxed.keys()), 0
            for test in tests:
                was, now = (results.get(test, ("absent", "")) for results in (bare, sandboxed))
                if was[0] == now[0]:
                    continue
                differing += 1
                if not any(fnmatch.fnmatchcase(test, pattern) for pattern in listed):
                    unlisted += 1
                    print(f"{test}: {was[0]} bare, {now[0]} under rrun: {now[1] or was[1]}")
            passed = sum(status == "passed" for status, _ in bare.values())
            print(f"test_{module}: {len(tests)} tests, {passed} pass bare, {differing} differ",
                  flush=True)
    sys.exit(f"docs/sandbox.md does not list {unlisted} of the differences" if unlisted else 0)


if __name__ == "__main__":
    main()
