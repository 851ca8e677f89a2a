"""Prints, as one line of JSON, how `meson test` would run each test of a build folder.

`meson runpython` runs this, so it has the Meson that the user has. `meson introspect --tests` would
not do: it lacks should_fail, test setups and cross wrappers, and shows a variable that is appended
to as if it were set.
"""
import argparse
import importlib
import inspect
import json
import os
import random
import sys
from typing import Any, Dict, List

mtest: Any = importlib.import_module("mesonbuild.mtest")
# Stands for a variable's value before Meson changes it.
GIVEN = "\x01"


def open_harness(folder: str) -> Any:
    parser = argparse.ArgumentParser()
    mtest.add_arguments(parser)
    options = parser.parse_args(["-C", folder, "--no-rebuild"])
    options.logbase = None
    harness = mtest.TestHarness(options)
    # With no_rebuild, the first program that is not built would end the listing.
    options.no_rebuild = False
    return harness


def runner_of(harness: Any, test: Any, environment: Dict[str, str]) -> Any:
    os.environ.clear()
    os.environ.update(environment)
    # Meson draws MALLOC_PERTURB_. This way a test gets the same value in every run.
    random.seed(test.name)
    takes_iteration = len(inspect.signature(harness.get_test_runner).parameters) > 1
    return harness.get_test_runner(test, *[0] * takes_iteration)


def describe(harness: Any, test: Any) -> Dict[str, Any]:
    runner = runner_of(harness, test, {})
    alone = dict(runner.runobj.env)
    changed = runner_of(harness, test, dict.fromkeys(alone, GIVEN)).runobj.env
    command: List[str] = runner.cmd + test.cmd_args if runner.cmd else []
    if command and str(test.protocol) == "gtest":
        command.append(f"--gtest_output=xml:{os.path.join(test.workdir or '', test.name)}.xml")
    return {
        "name": test.name,
        "full_name": runner.visible_name,
        "suites": test.suite,
        "command": command,
        "folder": test.workdir or ".",
        "variables": [[name, alone[name], changed[name]] for name in alone],
        "timeout": runner.timeout or 0,
        "has_default_timeout": test.timeout == 30,
        "is_parallel": test.is_parallel,
        "priority": test.priority,
        "protocol": str(test.protocol),
        "should_fail": test.expected_fail if hasattr(test, "expected_fail") else test.should_fail,
        "exit_code": getattr(test, "expected_exitcode", None) or 0,
        "version": [int(part) for part in test.version.split(".")[:2]],
    }


def list_tests(folder: str) -> Dict[str, Any]:
    try:
        harness = open_harness(folder)
        return {"tests": [describe(harness, test) for test in harness.get_tests()]}
    except (Exception, SystemExit) as error:
        return {"error": str(error) or repr(error)}


print("\n" + json.dumps(list_tests(sys.argv[1])))
