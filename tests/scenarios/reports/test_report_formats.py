"""JSON, JUnit and GitHub's formats, and that a test's name and output stay text in each."""
import functools
import os
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import junitparser
import pytest

from harness import read_events, write


def junit_cases(path):
    (suite,) = junitparser.JUnitXml.fromfile(str(path))
    return suite, {case.name: case for case in suite}


def test_every_result_has_every_field(mixed):
    fields = {"test", "status", "reason", "host", "device", "vary", "exit_code", "signal",
              "duration_s", "attempts", "stdout", "stderr", "job", "repro"}
    assert all(fields <= result.keys() for result in mixed.results)
    crash = mixed.by_test["crashes"]
    assert (crash["signal"], crash["exit_code"], crash["stdout"]) == ("SIGSEGV", None, None)
    assert crash["repro"].endswith(crash["job"])
    assert mixed.events[0]["event"] == "start"
    assert sum(mixed.events[-1]["counts"].values()) == len(mixed.results)
    setups = {event["id"] for event in mixed.events if event["event"] == "setup"}
    assert all(result["setup"] in setups for result in mixed.results if result["job"])


def test_junit_as_an_outside_parser_reads_it(mixed, gpu_agent):
    suite, cases = junit_cases(mixed.folder / "junit.xml")
    assert len(cases) == len(mixed.results), "names must be unique"
    stated = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped)
    marks = {(name.split()[0], type(mark).__name__, mark.type)
             for name, case in cases.items() for mark in case.result}
    assert marks >= {("crashes", "Failure", "crash"), ("not-built", "Error", "not-run"),
                     ("skips", "Skipped", "skip"), ("known-bug", "Skipped", "xfail")}

    cells = {result["device"]: result["cell"] for result in mixed.results}
    passed = cases[f"math/fails-on-one [{cells['gpu1']}]"]
    assert (passed.result, passed.classname, passed.system_out) == ([], "math", "on gpu1\n")
    (failure,) = cases[f"math/fails-on-one [{cells['gpu0']}]"].result
    assert failure.message == f"fail on {gpu_agent.url}/gpu0: exit code 1"
    assert all(part in failure.text for part in ("on gpu0", "why", "1.5.100", "rrun repro"))


def test_odd_bytes_give_valid_reports_and_an_exact_log(mixed):
    log = Path(mixed.by_test[mixed.odd_name]["stdout"])
    assert log.read_bytes() == mixed.odd_output
    assert log.parent == Path(mixed.events[0]["folder"]) / "logs"
    assert re.fullmatch(r"\w[\w.-]*", log.name, re.ASCII)

    _, cases = junit_cases(mixed.folder / "junit.xml")
    name = next(name for name in cases if "<b>&\"'" in name)
    assert "nul\\x00 esc\\x1b]0;title\\x07 \\xff ]]>" in cases[name].system_out
    assert cases[name].system_out.endswith("</script>\nred\n")
    assert "[[ATTACHMENT|" not in cases[name].system_out


def test_nothing_from_a_test_is_a_command_to_a_terminal_or_a_ci_system(mixed):
    text = mixed.stdout.decode() + mixed.stderr.decode()
    assert "nul\\x00" in text and not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    assert "##[" not in text and "##vso[" not in text
    commands = [line for line in text.split("\n") if line.lstrip().startswith("::")]
    assert all(re.fullmatch(r"::(error|warning) title=[^:,]+::.+", line) for line in commands)


def test_github_annotations_and_step_summary(mixed):
    assert re.search(r"^::error title=CRASH crashes .*#0  write_wild.*%0A.*rrun repro", mixed.out,
                     re.MULTILINE)
    assert re.search(r"^::warning title=rrun::.*vulkan", mixed.out, re.MULTILINE)
    summary = (mixed.folder / "summary").read_text()
    assert "<h3>FAILED: " in summary and "&#60;script&#62;" in summary
    # Markdown is read only outside an HTML block, and such a block ends at a blank line.
    assert not re.search("^(?!$|<(h3|p|blockquote|details)>)", summary, re.MULTILINE)
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(summary)
    assert tags == {"h3", "p", "code", "blockquote", "details", "summary", "b", "pre"}


@pytest.fixture
def flaky(rrun, manifest, lab):
    """Runs a test that fails only the first time, which it can tell only without a sandbox."""
    flag = lab.new_folder("flag-") / "flag"
    flag.parent.chmod(0o777)
    manifest({"wobbles": f"test -e {flag} && exec echo second; touch {flag}; echo first; exit 3"})
    return functools.partial(rrun.test, "--sandbox", "off", "--retries", "1",
                             "--junit", "junit.xml", "tests.jsonl")


def test_every_attempt_of_a_flaky_test_is_kept(rrun, flaky, tmp_path):
    run = flaky()
    (result,) = run.results
    (earlier,) = result["earlier"]
    assert (result["status"], result["attempts"], earlier["exit_code"]) == ("flaky", 2, 3)
    assert [Path(each["stdout"]).read_text() for each in (earlier, result)] == ["first\n",
                                                                                "second\n"]
    assert re.search(f"^FLAKY .*{earlier['job']}$", run.out, re.MULTILINE)
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert case.find("failure") is None and "first" in case.findtext("flakyFailure/stackTrace")
    assert [rate["recent"] for rate in
            read_events(rrun("runs", "--rates", "--json", "-").out)] == ["F."]


def test_a_flaky_test_that_fails_the_run_does_so_in_every_report(rrun, flaky, tmp_path):
    run = flaky("--fail-on-flaky", code=1)
    assert "| first" in run.out and run.out.splitlines()[-1].startswith("FAILED: ")
    suite, cases = junit_cases(tmp_path / "junit.xml")
    assert suite.failures == 1 and cases["wobbles"].result[0].type == "flaky"
    assert "::error title=FLAKY" in rrun("report", "--github", "--check", code=1).out


def test_a_name_that_is_not_utf8(rrun, agent, tmp_path):
    write(tmp_path / "suite" / os.fsdecode(b"caf\xe9"), "#!/bin/sh\nexit 1\n")
    write(tmp_path / "suite/good", "#!/bin/sh\n")
    assert rrun.test(agent, "suite", code=1).statuses == {"caf\\xe9": "fail", "good": "pass"}
    assert rrun.test(agent, "--rerun-failed", "suite", code=1).statuses == {"caf\\xe9": "fail"}


@pytest.mark.parametrize("option, read", [("--json", read_events),
                                          ("--junit", ElementTree.fromstring)])
def test_a_report_on_stdout_is_alone_there(rrun, agent, manifest, option, read):
    manifest({"fails": "echo noise; exit 1"})
    run = rrun("test", agent, option, "-", "tests.jsonl", code=1, env={"GITHUB_ACTIONS": "true"})
    assert len(read(run.out)) and "| noise" in run.err and "::error" in run.err


@pytest.mark.parametrize("options, message", [
    (["--junit", "tests.jsonl/x"], "--junit: cannot write tests.jsonl/x: Not a directory"),
    (["--json", "-", "--html", "-"], "two reports would go to the same place"),
    (["--json", "kept", "--junit", "./kept", "--html", "new"], "two reports would go to the same"),
])
def test_a_report_with_no_place_stops_the_run_before_it_starts(rrun, manifest, tmp_path, options,
                                                               message):
    manifest({"passes": "true"})
    write(tmp_path / "kept", "as it was")
    run = rrun("test", *options, "tests.jsonl", code=2)
    assert message in run.err and not run.out
    assert (tmp_path / "kept").read_text() == "as it was" and not (tmp_path / "new").exists()


@pytest.mark.parametrize("name, text, source", [
    ("first", "#!/bin/sh\n", "other.txt"),
    ("first.jsonl", '{"name": "a", "command": ["true"]}\n', "other.txt"),
    ("list.txt", "true\n", "./list.txt"),
])
def test_a_report_never_overwrites_tests(rrun, tmp_path, name, text, source):
    write(tmp_path / "other.txt", "true\n")
    write(tmp_path / name, text)
    run = rrun("test", "--json", name, source, code=2)
    assert "would overwrite" in run.err and name in run.err
    assert (tmp_path / name).read_text() == text


def test_a_report_that_is_lost_fails_the_run(rrun, agent, manifest):
    manifest({"passes": "true"})
    run = rrun("test", agent, "--junit", "/dev/full", "tests.jsonl", code=125)
    assert "cannot write /dev/full: No space left" in run.err and "1 pass" in run.out
