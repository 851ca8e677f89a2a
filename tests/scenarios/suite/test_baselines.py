"""The rules that --write-expect writes make the same run pass."""
import pytest

from harness import Device, write


@pytest.fixture
def round_trip(rrun, tmp_path):
    """Gives the rules, and the sorted statuses of the run under them."""
    def run(*arguments):
        rrun.test(*arguments, "--write-expect", "rules", code=1)
        again = rrun.test(*arguments, "--expect", "rules")
        return (tmp_path / "rules").read_text(), sorted(r["status"] for r in again.results)
    return run


@pytest.mark.parametrize("name, bad", [("DRV", "/opt/old"), ("driver", "old"),
                                       ("DRV", "it's \"#1\"\n\\x41 {{.}} && é ")])
def test_a_rule_can_quote_any_value(round_trip, agent, manifest, name, bad):
    tests = manifest(one={"command": f'test "${name}" != "$BAD"', "env": {"BAD": bad}})
    rules, statuses = round_trip(agent, f"--vary={name}={bad}", f"--vary={name}=/opt/new",
                                 f"--vary={name}", tests)
    assert statuses == ["pass", "pass", "xfail"]
    assert bad != "/opt/old" or rules == 'xfail  one  if DRV="/opt/old"  # fail\n'


def test_a_quoted_value_also_serves_a_skip_rule_and_a_manifest(rrun, agent, manifest, tmp_path):
    write(tmp_path / "rules", "skip one if DRV='/a #b'  # it's broken\n")
    tests = manifest(one="true", two={"requires": "'DRV=/a #b'"})
    run = rrun.test(agent, "--vary", "DRV=/a #b", "--vary", "DRV=/c", "--expect", "rules", tests)
    assert {(r["test"], r["vary"]["DRV"]) for r in run.results if r["status"] == "pass"} == \
        {("one", "/c"), ("two", "/a #b")}
    assert "rules:1: it's broken" in run.out


def test_a_rule_names_a_place_only_if_nothing_else_tells(round_trip, start_agent, manifest):
    runner = start_agent(slots=3, devices=[Device("a0", driver="1.5"), Device("a1", driver="1.5"),
                                           Device("b0", driver="2")])
    tests = manifest(by_driver="test $RRUN_DEVICE = b0", by_device="test $RRUN_DEVICE != a1")
    rules, statuses = round_trip(runner, "--each", "device", tests)
    assert statuses == 3 * ["pass"] + 3 * ["xfail"]
    assert rules == ("xfail  by_device  if driver == 1.5 && device=a1  # fail\n"
                     "xfail  by_driver  if driver == 1.5  # fail\n")


def test_a_name_with_a_line_end_matches_no_other(round_trip, agent, manifest):
    assert round_trip(agent, manifest({"a\nb": "false", "a b": "true"}))[1] == ["pass", "xfail"]


@pytest.mark.needs("ctest")
def test_what_could_not_run_is_skipped_just_there(round_trip, agent, tmp_path):
    write(tmp_path / "tree/CTestTestfile.cmake", """
        add_test(setup sh -c "test $V = 1")
        add_test(user true)
        add_test(unbuilt ./absent)
        set_tests_properties(setup PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(user PROPERTIES FIXTURES_REQUIRED f)""")
    rules, statuses = round_trip(agent, "--vary", "V=1", "--vary", "V=2", "tree")
    assert statuses == ["pass", "pass", "skip", "skip", "skip", "xfail"]
    assert "skip   user  if V=2  # not-run" in rules
