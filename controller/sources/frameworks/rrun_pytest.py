"""rrun's plugin for pytest 7 and later, which it loads with -p. PYTEST_DONT_REWRITE

It lists what pytest collects, or runs the cases that rrun names, and marks where each begins and
ends. A module or class that cannot be collected, or that skips itself, is a case too.
"""
import collections
import ctypes
import faulthandler
import gc
import io
import os
import sys
import time
from typing import Any, Callable, Deque, Dict, Generator, List, Optional, Set, Tuple, TypeVar

import pytest
from _pytest.capture import DontReadFromInput, EncodedFile

from rrun_cases import PREFIX, Order, key_of

Function = TypeVar("Function")
Value = TypeVar("Value")
Wrapper = Generator[None, Any, None]
Verdict = Tuple[str, str]  # a status and its reason

# These say how to run a test, and not what kind it is.
PLAIN_MARKERS = {"parametrize", "usefixtures", "filterwarnings", "skipif"}
# After these, says cuda.h, "the process must be terminated and relaunched".
CUDA_FAULTS = {700, 702, 710, 714, 715, 716, 717, 718, 719}

order = Order(sys.argv)
FIRST_FOLDER, FIRST_ENVIRONMENT = os.getcwd(), dict(os.environ)


def hook(**options: bool) -> Callable[[Function], Function]:
    """Older versions of pluggy have no types."""
    untyped: Any = pytest.hookimpl
    decorator: Callable[[Function], Function] = untyped(**options)
    return decorator


def leave_search_path() -> None:
    """rrun has put this folder at the end of PYTHONPATH."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    given = os.environ.pop("PYTHONPATH", folder).split(":")
    entries = [entry for entry in given if entry != folder]
    if entries:
        os.environ["PYTHONPATH"] = ":".join(entries)


leave_search_path()
# What a process writes comes back with one of its tests. pytest's own caches would only be clutter.
WRITES_NO_BYTECODE, sys.dont_write_bytecode = sys.dont_write_bytecode, True
# OpenMP gives each process a spinning thread for every core, so several of them slow each other.
# It reads this when a module loads it. Tests do not see the variable.
CALMS_OPENMP = order.is_fed and "OMP_WAIT_POLICY" not in os.environ
if CALMS_OPENMP:
    os.environ["OMP_WAIT_POLICY"] = "passive"


class Native:
    """What a test may leave unfinished outside Python."""

    def __init__(self) -> None:
        self._flush = ctypes.CDLL(None).fflush
        self._load = ctypes.CDLL  # a test may replace it with a mock
        self._cuda: Optional[ctypes.CDLL] = None

    def flush_output(self) -> None:
        self._flush(None)

    def find_fault(self) -> str:
        """Waits for CUDA's kernels, whose fault would otherwise show in some later test."""
        try:
            cuda = self._cuda = self._cuda or self._load("libcuda.so.1", os.RTLD_NOLOAD)
            code = cuda.cuCtxSynchronize()  # without a context, it fails and starts none
            if code not in CUDA_FAULTS:
                return ""
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(code, ctypes.byref(name))
        except (OSError, AttributeError):  # it is not loaded, or is a stand-in
            return ""
        return (name.value or b"CUDA error %d" % code).decode()


class StackTimer:
    """Prints the Python stacks of a test shortly before rrun kills it for a hang."""

    def __init__(self) -> None:
        self._due = 0.0
        self._now = time.monotonic  # a test may replace it with a mock
        # A child has no copy of faulthandler's thread, and would wait for it for ever.
        if order.timeout_s and sys.version_info >= (3, 7):
            os.register_at_fork(before=self._pause, after_in_parent=self._resume)

    def start(self) -> None:
        if order.timeout_s:
            self._due = self._now() + order.timeout_s - min(order.timeout_s / 10, 2)
            self._resume()

    def stop(self) -> None:
        self._pause()
        self._due = 0

    def _pause(self) -> None:
        if self._due:
            faulthandler.cancel_dump_traceback_later()

    def _resume(self) -> None:
        left = self._due - self._now()
        if self._due and left > 0 and not order.is_in_child():
            faulthandler.dump_traceback_later(left, file=order.fileno())


def start_again_with_all_modules() -> None:
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    os.chdir(FIRST_FOLDER)
    os.execve(sys.executable, [sys.executable, *words, PREFIX + "all-groups=1"], FIRST_ENVIRONMENT)


def add_numbered(named: Dict[str, Value], counts: Dict[str, int], name: str, value: Value) -> None:
    counts[name] += 1
    named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = value


def reason_of(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = str(crash.message if crash else report.longreprtext).strip().splitlines() or [""]
    # Without a place of its own, as for a failed import, pytest marks the message in the text.
    marked = [line[1:].strip() for line in lines if line.startswith("E   ")]
    return marked[-1] if marked and not crash else lines[0]


def judge(reports: List[Any]) -> Verdict:
    """One verdict from those of set-up, subtests, call and tear-down. Reruns have no outcome."""
    for report in reports:
        if report.failed:
            phase = "" if report.when == "call" else f"error at {report.when}: "
            return "fail", phase + reason_of(report)
    for report in reversed(reports):
        if report.when == "teardown" or not (report.skipped or report.when == "call"):
            continue
        if hasattr(report, "wasxfail"):
            reason = report.wasxfail.replace("reason: ", "", 1) or "it is marked xfail"
            return "xfail" if report.skipped else "lenient-xpass", reason
        return ("skip", reason_of(report)) if report.skipped else ("pass", "")
    return "not-run", "pytest did not call it; leave out options such as --setup-only"


def is_skipped_unrun(item: pytest.Item) -> bool:
    """Whether the test's skip was decided at collection, before any fault could mislead it."""
    conditions = (arg for marker in item.iter_markers("skipif") for arg in marker.args)
    return (item.get_closest_marker("skip") is not None
            or any(condition is True for condition in conditions)
            or any(getattr(getattr(item, name, None), "__unittest_skip__", False) is True
                   for name in ("function", "cls")))


class Cases:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.native = Native()
        self.stack_timer = StackTimer()
        self.streams = sys.stdin, sys.stdout, sys.stderr
        # pytest refuses a node id among its arguments unless it collects that module.
        self.only_groups = set(() if any("::" in word for word in config.args) else order.groups)
        self.failed_in: Dict[int, str] = {}  # groups, by the id() of a collector's report
        self.unusable: Dict[str, Tuple[str, Any]] = {}  # collectors by name: group and report
        self.unusable_counts: Dict[str, int] = collections.Counter()
        self.reports: List[Any] = []  # of the test that runs
        self.earlier: Set[str] = set()  # statuses that this process has given

    def group_of(self, node: Any) -> str:
        return os.path.relpath((node.getparent(pytest.File) or node).path, self.config.rootpath)

    @hook(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        """Imports only the files that hold wanted cases. In pytest 7 a package is a file too."""
        if (not self.only_groups or not isinstance(collector, pytest.File)
                or isinstance(collector, pytest.Package)):
            return None
        group = self.group_of(collector)
        # Files outside the rootdir can have the same ids, whose numbers depend on all of them.
        if group in self.only_groups or group.startswith("../"):
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            group = self.failed_in.get(id(report), ".")
            add_numbered(self.unusable, self.unusable_counts, report.nodeid or group,
                         (group, report))

    @hook(hookwrapper=True)
    def pytest_report_teststatus(self) -> Wrapper:
        """Keeps pytest's dots out of the tests' logs."""
        outcome = yield
        if order.is_marked:
            outcome.force_result((outcome.get_result()[0], "", ""))

    @hook(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)
        if report.failed and order.is_marked:
            self.show(report)

    def show(self, report: Any) -> None:
        sections = "".join(f"--- {title} ---\n{text}\n" for title, text in report.sections)
        order.say(f"{report.longreprtext}\n{sections}")

    @hook(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items: Dict[str, pytest.Item] = {}
        counts: Dict[str, int] = collections.Counter()
        for item in session.items:
            add_numbered(items, counts, item.nodeid, item)
        if order.is_listing:
            self.list_cases(items)
        by_key = {key_of(name): item for name, item in items.items()}
        # A plugin, such as one that splits a suite, may choose tests by which others there are.
        if self.only_groups and not all(key in by_key or self.find_unusable(group)
                                        for group, key in order.cases):
            start_again_with_all_modules()
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and order.is_marked:
            reporter.showfspath = reporter._show_progress_info = False
        sys.dont_write_bytecode = WRITES_NO_BYTECODE
        if CALMS_OPENMP and os.environ.get("OMP_WAIT_POLICY") == "passive":
            del os.environ["OMP_WAIT_POLICY"]
        self.run_cases(session, by_key)
        if getattr(self.config, "cache", None):
            setattr(self.config.cache, "set", lambda key, value: None)
        # The exit code follows from these. Other modules' errors are no part of this batch.
        session.testsfailed = int("fail" in self.earlier or "not-run" in self.earlier)
        session.testscollected = max(session.testscollected, 1)
        return True

    @hook(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """On the way out, pytest and Python each search all objects for garbage several times,
        which takes half a second after `import torch`. Once is enough."""
        if order.is_marked and sys.version_info >= (3, 7):
            gc.collect()
            gc.freeze()

    def list_cases(self, items: Dict[str, pytest.Item]) -> None:
        for name, (group, report) in self.unusable.items():
            order.add_case(name, group, skip=reason_of(report) if report.skipped else None,
                           is_fault=report.failed)
        for name, item in items.items():
            markers = {marker.name for marker in item.iter_markers()}
            order.add_case(name, self.group_of(item), sorted(markers - PLAIN_MARKERS))
        order.end_listing()
        os._exit(0)  # the whole run waits, and a GPU library can take a second to unload

    def run_cases(self, session: pytest.Session, items: Dict[str, pytest.Item]) -> None:
        unusable = {key_of(name): report for name, (_, report) in self.unusable.items()}
        waiting: Deque[Tuple[str, str]] = collections.deque(order.cases or order.more_cases())
        order.start()
        while waiting:
            group, key = waiting.popleft()
            # pytest tears down whatever the next test does not need, so that must be known.
            if not any(later in items for _, later in waiting):
                waiting.extend(order.more_cases())
            if key in items:
                following = next((items[later] for _, later in waiting if later in items), None)
                if not self.run_item(key, items[key], following) or session.shouldstop:
                    self.leave_early(session)
                    return
            else:
                self.report_unusable(key, unusable.get(key) or self.find_unusable(group))
        order.finish()

    def leave_early(self, session: pytest.Session) -> None:
        """An error in tearing down may come from a fixture that only earlier tests used. rrun then
        gets no word on this end, and so looks for the cause among all of them."""
        try:
            session._setupstate.teardown_exact(None)
        except (Exception, pytest.fail.Exception):
            return
        if not any(report.failed and report.when == "teardown" for report in self.reports):
            order.give_up()

    def find_unusable(self, group: str) -> Any:
        """On another device than the listing's, a module may skip itself or fail to import."""
        return next((report for folder, report in self.unusable.values()
                     if folder == "." or f"{group}/".startswith(f"{folder}/")), None)

    def report_unusable(self, key: str, report: Any) -> None:
        order.begin(key)
        if report is None:
            verdict = "not-run", ("pytest has no such test there, though it had where it was listed"
                                  "\nif its tests depend on the device, pass --each kind; if their "
                                  "names vary, as with parameters from a set, give them ids")
        elif report.skipped:
            verdict = "skip", reason_of(report)
        else:
            if order.is_marked:
                self.show(report)
            verdict = "fail", f"error during collection: {reason_of(report)}"
        order.end(key, *verdict)
        if verdict[0] != "skip":
            self.earlier.add("not-run")  # which fails the process, and cannot have spoilt it

    def run_item(self, key: str, item: pytest.Item, following: Optional[pytest.Item]) -> bool:
        """Gives whether the process is fit for further tests."""
        self.reports = []
        order.begin(key)
        self.stack_timer.start()
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if order.is_in_child():  # it left by an exception, and must not take its parent's tests
            os._exit(int(judge(self.reports)[0] == "fail"))
        fault = self.native.find_fault()
        self.stack_timer.stop()
        self.native.flush_output()
        sys.stdin, sys.stdout, sys.stderr = self.streams

        status, reason = judge(self.reports)
        if fault and status not in ("fail", "xfail"):
            status, reason = "fail", f"it left CUDA unusable: {fault}"
        # Any failure may have spoilt the process in a way that rrun cannot see. An expected one is
        # suspected only of a real failure, or suites with many of them would crawl.
        suspects = {"fail": ("fail", "xfail"), "xfail": ("fail",), "skip": ("fail",)}
        in_doubt = (not self.earlier.isdisjoint(suspects.get(status, ()))
                    and not (status == "skip" and is_skipped_unrun(item)))
        if in_doubt:
            order.end(key, "lost", f"{status}, not counted: earlier cases in its batch may be "
                                   "the cause")
        else:
            order.end(key, status, reason)
        self.earlier.add(status)
        if fault and order.is_marked:
            order.stop()
        return not in_doubt


class CollectorWatch:
    """A plugin of its own, since before pluggy 1.0 each can implement a hook only once."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases

    @hook(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        """A report has only a node id, which outside the rootdir need not tell its file."""
        outcome = yield
        if not outcome.excinfo and not outcome.get_result().passed:
            self.cases.failed_in[id(outcome.get_result())] = self.cases.group_of(collector)


def pass_output_through() -> None:
    """What pytest captures is lost in an abort or a hang, with the message that explains it. So
    output goes straight to rrun, through streams that act as those of pytest's capture do."""
    setattr(sys, "stdin", DontReadFromInput())
    sys.stdout, sys.stderr = (
        EncodedFile(io.FileIO(fd, "w", closefd=False), "utf-8", "replace", "", write_through=True)
        for fd in (1, 2))


@hook(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: List[str]) -> Wrapper:
    early = early_config.known_args_namespace
    for words in (args, early.file_or_dir):
        words[:] = [word for word in words if not word.startswith(PREFIX)]
    if order.is_marked and getattr(early, "capture", None) == "fd":
        early.capture = "no"
        pass_output_through()
    yield


@hook(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Wrapper:
    # rrun spreads the tests and stops the run, and one batch's coverage says nothing of the whole.
    overrides = {"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "maxfail": 0,
                 "cov_fail_under": 0}
    if order.is_marked:
        overrides.update(no_header=True, no_summary=True)
    for options in (config.option, config.known_args_namespace):
        vars(options).update({name: overrides[name] for name in overrides if name in options})
    yield


def pytest_configure(config: pytest.Config) -> None:
    cases = Cases(config)
    config.pluginmanager.register(cases, "rrun-cases")
    config.pluginmanager.register(CollectorWatch(cases), "rrun-collectors")
