"""A real OpenCL suite gives the same results on two remote runners as it does bare."""
import re
from pathlib import Path

import pytest

from harness import write

# A third of them, since most compile kernels and each runs twice.
TESTS = sorted(map(str, Path("/usr/lib").glob("*/piglit/bin/cl-api-*")))[::3]


def piglit_lines(output):
    return re.findall(r"^PIGLIT: .*", output, re.MULTILINE)


@pytest.mark.skipif(not TESTS, reason="piglit is not installed")
@pytest.mark.needs("/etc/OpenCL/vendors/pocl.icd")
@pytest.mark.unsanitized("nearly all of its time goes to PoCL's compiler")
def test_piglit_api_tests_match_a_bare_run(rrun, start_agent, tmp_path):
    runners = [start_agent(network=True, slots=1), start_agent(network=True, slots=1, root=True)]
    bare = {test: rrun.tool(test, code=None) for test in TESTS}
    passing = [test for test in TESTS if 'PIGLIT: {"result": "pass" }' in bare[test].out]
    assert len(passing) > len(TESTS) / 2

    write(tmp_path / "tests.txt", "\n".join(TESTS))
    run = rrun.test(*runners, "tests.txt", code=None, timeout=600)
    assert sorted(result["test"] for result in run.results) == TESTS
    assert {result["host"] for result in run.results} == {runner.url for runner in runners}
    for test, result in run.by_test.items():
        output = Path(result["stdout"]).read_text(errors="replace") if result["stdout"] else ""
        assert piglit_lines(output) == piglit_lines(bare[test].out), test
        assert result["exit_code"] == (bare[test].code if bare[test].code >= 0 else None), test
    assert [test for test in TESTS if run.statuses[test] == "pass"] == passing
