"""Rust test binaries, with --cases."""
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")


def compile_tests(source, output):
    subprocess.run(["rustc", "--test", "--edition=2021", "-Cstrip=debuginfo", "-o", output, "-"],
                   input=source.encode(), check=True)
    return output


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compile_tests(Path(__file__).with_name("cases.rs").read_text(),
                         tmp_path_factory.mktemp("rust") / "t")


@pytest.fixture
def cases(rrun, agent, built, tmp_path):
    os.link(built, tmp_path / "t")

    def run(*options):
        done = rrun.test(agent, "--cases", "--no-evidence", *options, "t", code=1)
        assert len(done.results) == len(done.statuses)
        return {result["test"].split("::")[1]: result for result in done.results}
    return run


def statuses(results):
    return " ".join(results[name]["status"] for name in sorted(results))


@pytest.mark.parametrize("batch", [1, 50])
def test_each_case_has_its_own_verdict_and_log(cases, batch):
    results = cases("--batch", batch, "--filter", "does::*")
    assert statuses(results) == "pass fail crash fail fail skip pass fail pass pass"
    assert results["f_ignored"]["reason"] == "too slow"
    assert "last words" in Path(results["c_abort"]["stdout"]).read_text()
    if batch > 1:
        assert results["a_pass"]["job"] == results["b_fail"]["job"]
        assert results["g_panic"]["job"] == results["i_größe_2"]["job"]
        assert Path(results["a_pass"]["stdout"]).read_text().split()[0] == "pid"
        assert Path(results["i_größe_2"]["stdout"]).read_text() == "ignored\n"


def test_the_repro_line_runs_one_case_of_a_batch(rrun, agent, cases):
    results = cases("--batch", 9, "--filter", "does::[ab]*")
    again = rrun("repro", agent, *shlex.split(results["b_fail"]["repro"])[4:], code=101)
    assert "running 1 test" in again.out


@pytest.mark.parametrize("batch", [1, 9])
def test_what_a_case_or_its_child_prints_is_no_verdict(cases, batch):
    assert statuses(cases("--batch", batch, "--filter", "forges::*")) == "fail pass pass"


def test_a_hang_is_pinned_on_its_case(cases):
    results = cases("--batch", 9, "--timeout", 0.5, "--filter", "hangs::*")
    assert statuses(results) == "pass timeout pass"


def test_a_batch_is_split_to_fit_the_command_line(rrun, agent, tmp_path):
    tests = " ".join(f"#[test] fn t{number}() {{}}" for number in range(12))
    compile_tests(f"mod {'m' * 50000} {{ {tests} }}", tmp_path / "long")
    results = rrun.test(agent, "--cases", "--batch", 12, "long").results
    assert len(results) == 12 and len({result["job"] for result in results}) == 2


def test_what_cases_leaves_whole_is_said(rrun, agent, built, tmp_path):
    assert "(Rust)" in rrun("test", "--list", built).err
    compile_tests("", tmp_path / "empty")
    run = rrun.test(agent, "--cases", "empty", "/bin/true")
    assert run.statuses == {"/bin/true": "pass"}
    assert "empty holds no test" in run.err and "/bin/true has no framework" in run.err
