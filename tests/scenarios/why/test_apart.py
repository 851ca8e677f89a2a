"""The rule that keeps tests off one device, and out of one process."""
import os

import pytest
from planted import write_manifest

from harness import Device, write


def meeting(lab):
    """Two scripts, each of which ends only once the other runs too."""
    fifo = lab.new_folder("meeting-") / "fifo"
    os.mkfifo(fifo)
    fifo.chmod(0o666)
    return fifo.parent, f"echo > {fifo}", f"cat {fifo}"


def neighbours_of(rrun, runner, result):
    shown = rrun("show", runner, result["job"], "--home", rrun.home / "empty").out
    return [line.split(" s: ")[1] for line in shown.splitlines() if " s to " in line]


@pytest.mark.parametrize("devices", [[Device("gpu0", shares=3)], []], ids=["device", "host"])
def test_tests_that_are_apart_never_meet_but_others_do(rrun, start_agent, lab, tmp_path, devices):
    folder, writer, reader = meeting(lab)
    runner = start_agent(devices=devices, slots=3, system=folder)
    tests = write_manifest(tmp_path, {"usm/huge": writer, "usm/fill 1": "false",
                                      "usm/fill 2": "false", "other": reader})
    write(tmp_path / "rules", "\ufeffAPART\tusm/huge 'usm/fill *' # out of memory\r\n")
    run = rrun.test(runner, "--expect", "rules", tests, code=1)
    assert run.statuses["usm/huge"] == run.statuses["other"] == "pass"
    for name in ("usm/fill 1", "usm/fill 2"):
        assert "usm/huge" not in neighbours_of(rrun, runner, run.by_test[name])


def test_a_rule_holds_only_where_its_condition_does(rrun, start_agent, lab, tmp_path):
    folder, writer, reader = meeting(lab)
    runner = start_agent(devices=[Device("gpu0", shares=2, features="gpu-intel")], system=folder)
    tests = write_manifest(tmp_path, {"a": writer, "b": reader})
    write(tmp_path / "rules", "apart a b if gpu-amd\napart a nobody\n")
    run = rrun.test(runner, "--expect", "rules", tests)
    assert "this rule matches no test:\nnobody" in \
        "".join(event.get("text", "") for event in run.events)
    write(tmp_path / "rules", "apart a b if gpu-intel\n")
    run = rrun.test(runner, "--expect", "rules", "--timeout", "0.2s", tests, code=1)
    assert run.statuses == {"a": "timeout", "b": "timeout"}


@pytest.mark.needs("c++", "/usr/include/gtest/gtest.h")
@pytest.mark.parametrize("rule", ["cases/Usm.Victim cases/Usm.Spoils", "Usm.* Usm.*"])
@pytest.mark.parametrize("batch", [9, "auto"])
def test_cases_that_are_apart_share_no_process(rrun, agent, cases, tmp_path, rule, batch):
    write(tmp_path / "rules", f"apart {rule}\n")
    run = rrun.test(agent, "--expect", "rules", "--batch", batch, "--filter", "Usm.*", cases)
    jobs = {name.removeprefix("cases/Usm."): each["job"] for name, each in run.by_test.items()}
    assert jobs["Victim"] != jobs["Spoils"]
    if batch == 9:
        assert (jobs["First"] == jobs["Last"]) == ("*" not in rule)


@pytest.mark.parametrize("rule, error", [
    ("apart a", "needs two names"), ("apart a if gpu", "needs two names"),
    ("apart a # b", "needs two names"), ("apart", "names no test"),
    ("aprt a b", "the nearest is 'apart'"), ("apart a b if", "rules:1"),
    ("apart " + " ".join("x" * size for size in range(1, 34)), "at most 32")])
def test_a_bad_rule_is_named(rrun, tmp_path, rule, error):
    write(tmp_path / "rules", rule)
    assert error in rrun("test", "--expect", "rules", "/bin/true", code=2).err
