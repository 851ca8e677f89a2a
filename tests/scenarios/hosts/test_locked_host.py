"""Suites of an ordinary user with only an SSH login, on a host with no namespaces and no FUSE."""
import sys

import pytest

from harness import linux, write

pytestmark = pytest.mark.root
READS_ITS_DATA = """#include <stdio.h>
int main(void) { return !fopen(SOURCES "/data/golden", "r"); }"""


@pytest.fixture
def host(start_sshd, rrun):
    def lock_down(server):
        linux.bind("/dev/null", "/dev/fuse")
        linux.deny_calls("unshare")

    options = start_sshd(prepare=lock_down, has_agent=True).options()
    refusal = rrun(*options, "true", code=125).err
    if "--sandbox landlock" not in refusal:
        pytest.skip("this kernel has no Landlock")
    return [*options, "--sandbox=landlock"]


@pytest.mark.needs("ctest")
def test_ctest_and_pytest_give_their_bare_verdicts(rrun, host, compile_c, outside):
    write(rrun.cwd / "data/golden", "golden\n")
    (rrun.cwd / "build").mkdir()
    reader = compile_c(READS_ITS_DATA, "build/reader", f'-DSOURCES="{rrun.cwd}"')
    script = write(rrun.cwd / "drive.py", """
        import os, subprocess, sys
        import helper
        subprocess.run([os.path.join(sys.argv[1], helper.PROGRAM)], check=True)
        """)
    write(rrun.cwd / "helper.py", "PROGRAM = 'reader'\n")
    write(rrun.cwd / "build/CTestTestfile.cmake", f"""
        add_test(compiled_in "{reader}")
        add_test(driven "/usr/bin/python3" "-B" "{script}" "{reader.parent}")
        add_test(failing "/bin/sh" "-c" "cat ../data/absent")
        """)
    assert "1 tests failed out of 3" in rrun.tool("ctest", cwd=rrun.cwd / "build", code=8).out
    assert rrun.test(*host, "build", code=1).statuses == {
        "compiled_in": "pass", "driven": "pass", "failing": "fail"}

    # As in a conda environment, the interpreter itself lies in the prefix.
    prefix = outside / "environment"
    rrun.tool(sys.executable, "-m", "venv", "--copies", "--without-pip", "--system-site-packages",
              prefix)
    write(next(prefix.glob("lib/*/site-packages")) / "only_here.py", "VALUE = 3\n")
    write(prefix / "bin/pytest", f"#!{prefix}/bin/python\nimport pytest\nexit(pytest.main())\n")
    write(rrun.cwd / "test_it.py", f"""
        import only_here, pathlib, subprocess, sys
        def test_environment(): assert (sys.prefix, only_here.VALUE) == ("{prefix}", 3)
        def test_data(): assert pathlib.Path(__file__).with_name("data").joinpath("golden").exists()
        def test_child(tmp_path): subprocess.run([sys.executable, "-c", "import only_here"],
                                                 cwd=tmp_path, check=True)
        def test_failing(): open("absent")
        """)
    (prefix / "bin/pytest").chmod(0o755)
    run = rrun.test(*host, "--pytest", prefix / "bin/pytest", "pytest:test_it.py", code=1,
                    env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert {name.split("::")[1]: status for name, status in run.statuses.items()} == {
        "test_environment": "pass", "test_data": "pass", "test_child": "pass",
        "test_failing": "fail"}
