"""Lists and runs a lit suite's tests for rrun, in the suite's own lit.

lit has no plugins, but it runs the configuration of each folder that it is given. So rrun starts

    LIT --config-prefix=lit -- FOLDER ARGUMENTS...

and the lit.cfg in FOLDER calls main() here, which never returns. That works whatever LIT is: pip's
script, a build tree's llvm-lit or a wrapper. main() starts lit's own main() anew on ARGUMENTS, and
takes over from it: for a listing once it has chosen its tests, and for a run as it starts to look
for them.
"""
from __future__ import annotations

import collections
import functools
import importlib
import os
import pickle
import signal
import sys
import types
from typing import Any, Callable, NoReturn

from rrun_cases import Order, key_of
from rrun_lit_variables import PinConflict, Variables
from rrun_lit_watch import Watch

lit: Any = importlib.import_module("lit")

STATUSES = {"PASS": "pass", "FAIL": "fail", "XFAIL": "xfail", "XPASS": "xpass",
            "TIMEOUT": "timeout", "UNSUPPORTED": "skip", "SKIPPED": "skip", "EXCLUDED": "skip"}
TEMPORARY_FOLDERS = ("TMP", "TMPDIR", "TEMP", "TEMPDIR")
NO_SUCH_TEST = ("lit has no such test there, though it had where it was listed\n"
                "if its tests depend on the device, pass --each kind")
OUTPUT_SHOWN_AT = 0.8  # of a test's time limit


def name_all(tests: list[Any]) -> dict[str, Any]:
    """Two builds of one suite have the same names, so each of those gets a number."""
    by_name = collections.defaultdict(list)
    for test in tests:
        by_name[test.getFullName()].append(test)
    return {name if len(alike) == 1 else f"{name} ({number})": test
            for name, alike in sorted(by_name.items())
            for number, test in enumerate(sorted(alike, key=lambda t: str(t.getExecPath())), 1)}


class Finder:
    """Finds tests as they are asked for. Where it can, it reads only the folders that hold them."""

    def __init__(self, lit_config: Any, paths: list[str], find_all: Callable[[], Any]) -> None:
        self._lit_config = lit_config
        self._find_all = find_all
        self._all: dict[str, Any] | None = None  # by key
        self._suites: dict[object, Any] = {}
        self._configs: dict[object, Any] = {}
        self._chosen = [lit.discovery.getTestSuite(path, lit_config, self._suites)
                        for path in paths]
        # With these caches, no configuration is loaded twice.
        get_tests = lit.discovery.getTests
        lit.discovery.getTests = lambda path, lit_config, _suites, _configs, *rest: get_tests(
            path, lit_config, self._suites, self._configs, *rest)

    def find(self, key: str) -> Any:
        test = self._find_file(key)
        if test is None or self._lit_config.numErrors:
            if self._all is None or self._lit_config.numErrors:  # lit then exits
                named = name_all(self._find_all())
                self._all = {key_of(name): test for name, test in named.items()}
            test = self._all.get(key)
        if test is not None:
            test.suite.test_times = None  # as lit does, since each test gets a copy of its suite
        return test

    def _find_file(self, name: str) -> Any:
        """Only for lit's usual rule of one test a file. A format's own rule may do anything."""
        for suite, chosen in self._chosen:
            prefix = f"{suite.config.name} :: " if suite else ""
            parts = tuple(name[len(prefix):].split("/"))
            if not (suite and name.startswith(prefix) and parts[:len(chosen)] == chosen
                    and os.path.isfile(suite.getSourcePath(parts))):
                continue
            config = lit.discovery.getLocalConfig(suite, parts[:-1], self._lit_config,
                                                  self._configs)
            rule = getattr(type(config.test_format), "getTestsInDirectory", None)
            if rule is not lit.formats.FileBasedTest.getTestsInDirectory:
                continue
            make = getattr(config.test_format, "getTestsForPath", None)  # since lit 17
            for test in make(suite, parts, self._lit_config, config) if make else [
                    lit.Test.Test(suite, parts, config)]:
                if test.getFullName() == name:
                    return test
        return None


@functools.lru_cache(maxsize=None)
def has_limit_per_config(lit_config: Any) -> bool:
    default = lit.TestingConfig.TestingConfig.fromdefaults(lit_config)
    return hasattr(default, "maxIndividualTestTime")


def holder_of_limit(test: Any, lit_config: Any) -> Any:
    """Whose maxIndividualTestTime counts: the whole run's, or since lit 23 each configuration's."""
    return test.config if has_limit_per_config(lit_config) else lit_config


def list_tests(order: Order, tests: dict[str, Any], lit_config: Any) -> None:
    def quota_of(test: Any) -> tuple[str, int] | None:
        group = test.config.parallelism_group
        group = group(test) if callable(group) else group
        size = lit_config.parallelism_groups.get(group)
        return None if size is None else (f"lit's {group}", max(size, 1))

    for name, test in tests.items():
        limit_s = holder_of_limit(test, lit_config).maxIndividualTestTime
        order.add_case(name, timeout_s=limit_s or None, quota=quota_of(test))


def judge_googletest(test: Any) -> tuple[str, str]:
    """For a binary that has exited with 0. lit goes by its report, after the last test."""
    cases, _ = lit.formats.GoogleTest.post_process_shard_results([test], [test])
    for case in cases:
        if case.isFailure():
            return "fail", f"{'.'.join(case.path_in_suite[-2:])} failed, although it exited with 0"
    if any(case.result.code is lit.Test.PASS for case in cases):
        return "pass", ""
    return "skip", "every case was skipped" if cases else "GoogleTest found no case to run"


def next_pid() -> int:
    pid = os.fork()
    if not pid:
        os._exit(0)
    return os.waitpid(pid, 0)[0]


class Runner:
    """Does what one of lit's workers does, for one test after another."""

    def __init__(self, order: Order, variables: Variables, lit_config: Any, options: Any) -> None:
        self._order = order
        self._variables = variables
        self._lit_config = lit_config
        self._options = options
        self._conflict_status = os.environ.pop("RRUN_LIT_CONFLICT", "skip")
        self._watch = Watch(lit.TestRunner, variables)
        lit_config.echo_all_commands = True  # which it always does since lit 18
        lit.worker.initialize(lit_config, {})
        signal.signal(signal.SIGALRM, lambda *_: self._say(self._watch.output_so_far()))

    def run(self, finder: Finder) -> None:
        cases = self._order.cases or self._order.more_cases()
        self._order.start()
        while cases:
            for _, key in cases:
                self._run_one(key, finder.find(key))
            cases = self._order.more_cases()

    def _run_one(self, key: str, test: Any) -> None:
        self._order.begin(key)
        status, reason = self._judge(self._copy(test)) if test else ("not-run", NO_SUCH_TEST)
        if not self._order.is_marked:
            self._say(f"{status.upper()}: {key if test is None else test.getFullName()}\n{reason}")
        if status != "fail":
            self._order.end(key, status, reason)
            return
        # The job ends here, so that its stacks, record and written files go with this test.
        last_pid = next_pid()
        self._order.end(key, status, reason, (self._watch.first_pid or last_pid, last_pid))
        self._order.stop()

    def _copy(self, test: Any) -> Any:
        """A worker gets a copy, so a format's changes to the configuration reach no other test."""
        test = pickle.loads(pickle.dumps(test))
        lit.main.mark_xfail([test], self._options)
        if "LIT_PRESERVES_TMP" not in os.environ:
            test.config.environment.update({name: os.environ[name] for name in TEMPORARY_FOLDERS})
        # rrun keeps the time: it leaves out waits for files, and takes the stacks of a hang.
        holder_of_limit(test, self._lit_config).maxIndividualTestTime = 0
        return test

    def _judge(self, test: Any) -> tuple[str, str]:
        watch = self._watch
        watch.begin()
        try:
            self._variables.settle_configuration(test.config.environment)
        except PinConflict as conflict:
            return self._conflict_status, str(conflict)
        signal.setitimer(signal.ITIMER_REAL, self._order.timeout_s * OUTPUT_SHOWN_AT)
        result = lit.worker.execute(test).result
        signal.setitimer(signal.ITIMER_REAL, 0)
        if watch.conflict:
            return self._conflict_status, watch.conflict
        code, output = result.code, str(result.output or "")
        if watch.missing:
            self._say(output)
            return "not-run", watch.missing
        if code.name == "PASS" and getattr(test, "gtest_json_file", None):  # since lit 15
            return judge_googletest(test)
        status = STATUSES.get(code.name, "fail" if code.isFailure else "pass")
        if status == "skip":
            return status, output.strip() or code.label
        self._say(output)
        if code.name == "UNRESOLVED":
            return status, "unresolved: " + output.rstrip("-\n ").rpartition("\n")[2].lstrip("# ")
        if code.name not in STATUSES:
            return status, f"lit's result is {code.name}"
        return status, watch.failure if status == "fail" else ""

    def _say(self, text: str) -> None:
        if text:
            sys.stdout.flush()
            self._order.say(text if text.endswith("\n") else text + "\n")


def adapt_configuration(variables: Variables) -> None:
    make_default = lit.TestingConfig.TestingConfig.fromdefaults

    def make_supplied(lit_config: Any) -> Any:
        """So that the configuration's own probes of the device see the variables too."""
        config = make_default(lit_config)
        variables.supply(config.environment)
        return config

    lit.TestingConfig.TestingConfig.fromdefaults = staticmethod(make_supplied)
    if any(map(variables.is_pinned, TEMPORARY_FOLDERS)):
        os.environ["LIT_PRESERVES_TMP"] = "1"

    limit, is_supported = (lit.LitConfig.LitConfig.maxIndividualTestTime,
                           lit.util.killProcessAndChildrenIsSupported)

    def set_limit(lit_config: Any, seconds: int) -> None:
        """lit refuses a limit without psutil, which rrun's own clock does not need."""
        lit.util.killProcessAndChildrenIsSupported = lambda: (True, "")
        limit.fset(lit_config, seconds)
        lit.util.killProcessAndChildrenIsSupported = is_supported

    lit.LitConfig.LitConfig.maxIndividualTestTime = limit.setter(set_limit)


def main(parameters: dict[str, object], folder: str) -> NoReturn:
    """`parameters` are the outer lit's, which hold the built-in ones of an llvm-lit script."""
    at = sys.argv.index(folder)
    del sys.argv[at - 2:at + 1]
    if sys.argv[-1] == "--rrun-survey":
        importlib.import_module("rrun_lit_survey").main(lit)
    for module in ("cl_arguments", "discovery", "formats", "main", "TestRunner", "worker"):
        importlib.import_module(f"lit.{module}")
    sys.path.remove(folder)
    sys.dont_write_bytecode = True  # each job would bring the files back
    order, variables = Order(sys.argv), Variables()
    adapt_configuration(variables)
    options = lit.cl_arguments.parse_args()
    # GoogleTest's shards go by the number of cores, so runners would not agree on their names.
    options.gtest_sharding = False
    lit.cl_arguments.parse_args = lambda: options
    find_all, found = lit.discovery.find_tests_for_inputs, {}

    def find_and_name(lit_config: Any, *rest: Any) -> list[Any]:
        # A warning may be the only word of a mistyped path, or of a tool whose tests are skipped.
        warn = lit_config.warning

        def warn_and_tell(message: object) -> None:
            warn(message)
            order.add_notice(f"lit warns: {message}")

        lit_config.warning = warn_and_tell
        found.update(name_all(find_all(lit_config, *rest)))
        return list(found.values())

    def list_selected(selected: list[Any], lit_config: Any, *_: object) -> NoReturn:
        chosen = set(selected)
        tests = {name: test for name, test in found.items() if test in chosen}
        list_tests(order, tests, lit_config)
        sys.exit(0)

    def run(lit_config: Any, paths: list[str], *rest: Any) -> NoReturn:
        finder = Finder(lit_config, paths, lambda: find_all(lit_config, paths, *rest))
        runner = Runner(order, variables, lit_config, options)
        lit.main.execute_in_tmp_dir(
            types.SimpleNamespace(tests=(), execute=lambda: runner.run(finder)), lit_config)
        sys.exit(0)

    lit.discovery.find_tests_for_inputs = find_and_name if order.is_listing else run
    lit.main.run_tests = list_selected
    try:
        lit.main.main(parameters)
    except SystemExit as end:  # lit also exits with 0 for an empty shard
        if end.code:
            raise
    if order.is_listing:
        order.end_listing()
    sys.exit(0 if order.is_listing else order.finish())
