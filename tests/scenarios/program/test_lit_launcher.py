"""rrun as lit's run_launcher, over two hosts, with the real lit, FileCheck and not."""
import shlex
import sys

import pytest

from harness import Device, write
from harness.build import LIT

TOOLS = LIT.parent / "../../../bin"
pytestmark = pytest.mark.needs(LIT, TOOLS / "FileCheck")

# As in the SYCL suite, the launcher stands between the device selector and the RUN line's words.
CONFIG = """
    import lit.formats, os
    config.name, config.suffixes = "gpu", [".test"]
    config.test_format = lit.formats.ShTest()
    config.environment["PATH"] = lit_config.params["tools"] + ":/usr/bin:/bin"
    config.substitutions += [
        ("%{run}", "env ONEAPI_DEVICE_SELECTOR=level_zero:gpu " + lit_config.params["run_launcher"])
    ]
    """


@pytest.fixture
def lit(rrun, agents, tmp_path):
    def run(tests, *options, hosts=agents, config="", code=0):
        write(tmp_path / "lit.cfg", CONFIG + config)
        for name, text in tests.items():
            write(tmp_path / f"{name}.test", text)
        launcher = rrun.command(*hosts, "--inherit-env", "--home", rrun.home, *options)
        return rrun.tool(sys.executable, "-B", LIT, "-v", "-j4", f"-Dtools={TOOLS.resolve()}",
                         f"-Drun_launcher={shlex.join(launcher)}", ".", code=code)
    return run


@pytest.fixture
def probe(compile_c):
    compile_c("""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int main(int argc, char **argv) {
            if (!strcmp(argv[1], "abort")) abort();
            if (!strcmp(argv[1], "exit")) return atoi(argv[2]);
            while (*++argv) printf("%s=%s\\n", *argv, getenv(*argv) ?: "unset");
        }""", "probe")


def test_variables_and_wrappers_on_both_sides_of_the_launcher(lit, probe):
    run = lit({
        "variables": """
            RUN: env BEFORE=1 %{run} env AFTER=2 env -u HOME %S/probe \\
            RUN:     ONEAPI_DEVICE_SELECTOR BEFORE AFTER HOME | FileCheck %s
            CHECK: ONEAPI_DEVICE_SELECTOR=level_zero:gpu
            CHECK-NEXT: BEFORE=1
            CHECK-NEXT: AFTER=2
            CHECK-NEXT: HOME=unset
            """,
        "crash-inside": "RUN: %{run} not --crash %S/probe abort\n",
        "crash-outside": "RUN: not --crash %{run} %S/probe abort\n",
        "not-inside": "RUN: %{run} not env A=1 %S/probe exit 3\n",
        "not-outside": "RUN: not %{run} %S/probe exit 3\n",
        "timeout": "RUN: %{run} timeout -s KILL 60 %S/probe exit 0\n",
        "input": "RUN: echo piped | %{run} cat 2>&1 | FileCheck %s\nCHECK: piped\n",
    })
    assert run.out.count("PASS: gpu") == 7


def test_wrong_endings_still_fail(lit, probe):
    run = lit({
        "code-is-no-crash": "RUN: not --crash %{run} %S/probe exit 134\n",
        "crash-is-no-code": "RUN: %{run} not %S/probe abort\n",
        "plain": "RUN: %{run} %S/probe exit 1\n",
        "never-built": "RUN: %{run} not %S/absent\n",
    }, code=1)
    assert run.out.count("FAIL: gpu") == 4


def test_run_lines_see_each_others_files_on_any_host(lit, agents, tmp_path):
    write(tmp_path / "cached", """
        #!/bin/sh
        if [ -e "$SYCL_CACHE_DIR/kernel" ]; then echo "hit on $RRUN_HOST"; exit; fi
        mkdir -p "$SYCL_CACHE_DIR" && echo built > "$SYCL_CACHE_DIR/kernel" && echo miss
        """)

    def line(host, prefix):
        return (f"RUN: env SYCL_CACHE_DIR=%t.cache %{{run}} -H {agents[host].url} %S/cached"
                f" | FileCheck %s --check-prefix={prefix}\n")
    checks = f"MISS: miss\nHIT0: hit on {agents[0].url}\nHIT1: hit on {agents[1].url}\n"
    run = lit({
        "kept": line(0, "MISS") + line(1, "HIT1") + line(0, "HIT0")
        + "RUN: grep built %t.cache/kernel\n" + checks,
        "removed": line(0, "MISS") + line(1, "HIT1") + "RUN: rm -rf %t.cache\n" + line(1, "MISS")
        + "RUN: rm -rf %t.cache\n" + line(0, "MISS") + checks,
    }, "--identity", agents[0].lab.user(), hosts=[])
    assert run.out.count("PASS: gpu") == 2


@pytest.mark.parametrize("second, alike", [("gpu-intel-gen12", True), ("gpu-intel-dg2", False)])
def test_features_come_from_a_device_listing_through_the_launcher(
        lit, start_agent, tmp_path, second, alike):
    hosts = [start_agent(devices=[Device("gpu0", features=features)])
             for features in ("gpu-intel-gen12", second)]
    write(tmp_path / "bin/sycl-ls", "#!/bin/sh\ntest -c /dev/standin/gpu0 && echo level_zero\n")
    run = lit({"gpu": "REQUIRES: level_zero\nRUN: %{run} true\n"}, hosts=hosts, config="""
    import subprocess
    here = os.path.dirname(__file__)
    listing = subprocess.check_output(f"{lit_config.params['run_launcher']} {here}/bin/sycl-ls",
                                      shell=True, text=True)
    config.available_features.update(listing.split())
    """)
    assert "PASS: gpu" in run.out
    assert ("not alike" in run.err) != alike, run


def test_a_job_learns_that_not_turned_rruns_failure_into_a_pass(lit, rrun, start_agent, probe):
    runner = start_agent()
    tests = {"negative": "RUN: not %{run} %S/probe exit 1\n"}
    log = rrun.home / "faults.log"
    lit(tests, "--fault-log", log, hosts=[runner])
    rrun.tool("test", "!", "-s", log)
    runner.stop()
    assert "PASS: gpu" in lit(tests, "--fault-log", log, hosts=[runner]).out
    assert runner.url in log.read_text()
