"""pytest suites, compared with pytest itself where it gives a verdict.

RRUN_TEST_PYTEST names another version's command.
"""
import os
import re
import shlex
from pathlib import Path

import pytest

from harness import find_processes, read_events, wait_until, write

PYTEST = ("--pytest", os.environ.get("RRUN_TEST_PYTEST", "/usr/bin/python3 -m pytest"))
BARE_WORDS = {"PASSED": "pass", "FAILED": "fail", "ERROR": "fail", "SKIPPED": "skip",
              "XFAIL": "xfail", "XPASS": "xpass"}


@pytest.fixture(autouse=True)
def no_other_plugins(rrun):
    """Whatever else is installed here would only slow each start."""
    rrun.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"


def bare_statuses(rrun, *command, **options):
    out = rrun.tool(*command, "-v", "-p", "no:cacheprovider", code=None, **options).out
    return {name: BARE_WORDS[word]
            for name, word in re.findall(rf"^(\S+::.*?) ({'|'.join(BARE_WORDS)})\b", out, re.M)}


def log_of(run, name):
    result = run.by_test[name]
    return "".join(Path(result[stream]).read_text(errors="replace")
                   for stream in ("stdout", "stderr") if result.get(stream))


def test_a_venvs_suite_gets_pytests_own_verdicts(rrun, agents, tmp_path):
    project, venv = tmp_path / "project", tmp_path / "venv"
    rrun.tool("/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", venv)
    [packages] = venv.glob("lib/*/site-packages")
    write(packages / "only_here.py", """
        import pytest
        @pytest.fixture
        def device():
            return "venv"
        """)
    write(venv / "bin/pytest", f"""\
        #!{venv}/bin/python
        import sys, pytest
        sys.exit(pytest.console_main())
        """).chmod(0o755)
    write(project / "src/mine.py", "VALUE = 3\n")
    write(project / "pytest.ini", """
        [pytest]
        testpaths = tests
        addopts = -p only_here --strict-markers -x
        markers = gpu
        """)
    write(project / "tests/conftest.py", """
        def pytest_addoption(parser):
            parser.addoption("--flavour")
        """)
    write(project / "tests/test_kinds.py", r'''
        import os, subprocess, sys, unittest, mine, pytest
        pytestmark = pytest.mark.gpu

        def test_world(device, request):
            assert (device, mine.VALUE, request.config.getoption("flavour")) == ("venv", 3, "a b")
            assert (os.environ["PYTHONPATH"], os.environ["VIRTUAL_ENV"]) == ("src", sys.prefix)
        def test_streams(capfd):
            subprocess.run(["echo", "child"], stdout=sys.stdout)
            assert capfd.readouterr().out == "child\n"
            with pytest.raises(OSError):
                input()
        @pytest.mark.parametrize("text", ["a b", "é*[", "x::y", "--rrun-list=1", "z" * 300])
        def test_names(text): pass
        @pytest.mark.xfail(reason="known")
        def test_xfail(): assert 0
        @pytest.mark.xfail(reason="sometimes")
        def test_xpass(): pass
        def test_skips_itself(): pytest.skip("no fp64")
        def test_fails():
            print("about to compare")
            assert 1 + 1 == 3
        @pytest.mark.skipif(True, reason="marked")
        def test_marked_skip(): pass
        class Old(unittest.TestCase):
            def test_passes(self): pass
        ''')
    write(project / "tests/deep/test_errors.py", """
        import pytest
        @pytest.fixture
        def bad_end():
            yield
            raise RuntimeError("leak")
        @pytest.mark.gpu
        def test_teardown(bad_end): pass
        @pytest.mark.gpu
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        def test_not_chosen(): assert 0
        """)
    options = {"cwd": project,
               "env": {"PATH": f"{venv}/bin:{rrun.env['PATH']}", "PYTHONPATH": "src",
                       "VIRTUAL_ENV": venv}}
    arguments = ["-m", "gpu", "--flavour", "a b"]
    run = rrun.test(*agents, f"pytest:{shlex.join(arguments)}", code=1, **options)
    assert len(run.results) == 15
    assert run.statuses == bare_statuses(rrun, venv / "bin/pytest", *arguments, "--maxfail=0",
                                         **options)
    kinds = "tests/test_kinds.py::test_"
    assert {name: run.by_test[kinds + name]["reason"] for name in ("fails", "skips_itself", "xfail")
            } == {"fails": "assert (1 + 1) == 3", "skips_itself": "no fp64", "xfail": "known"}
    assert re.search(r"about to compare\n.*>  +assert 1 \+ 1 == 3", log_of(run, kinds + "fails"),
                     re.S)
    assert run.by_test[kinds + "fails"]["labels"] == ["gpu"]
    assert run.by_test[kinds + "marked_skip"]["attempts"] == 1

    repro = shlex.split(run.by_test[kinds + "fails"]["repro"])
    again = rrun(repro[1], "--identity", rrun.lab.user(), *repro[2:], code=1, **options)
    assert "1 failed in" in again.out


@pytest.mark.parametrize("options, expected", [([], "passive None"),
                                               (["-e", "OMP_WAIT_POLICY=active"], "active active")])
def test_openmp_is_calmed_only_for_imports(rrun, agent, tmp_path, options, expected):
    write(tmp_path / "test_policy.py", """
        import os
        AT_IMPORT = os.environ.get("OMP_WAIT_POLICY")
        def test(): print(AT_IMPORT, os.environ.get("OMP_WAIT_POLICY"))
        """)
    run = rrun.test(agent, *PYTEST, *options, "pytest:")
    assert expected in log_of(run, "test_policy.py::test")


def test_imports_are_paid_once_a_slot_and_an_xpass_fails_nothing(rrun, agent, tmp_path):
    write(tmp_path / "conftest.py", """
        import os, pytest
        PROCESS = os.urandom(8).hex()
        @pytest.fixture(autouse=True)
        def show():
            print(PROCESS)
        """)
    for module in range(30):
        write(tmp_path / f"test_{module}.py", """
            import pytest
            @pytest.mark.parametrize("n", range(2))
            def test(n): pass
            """)
    write(tmp_path / "test_lenient.py", "import pytest\n@pytest.mark.xfail\ndef test(): pass\n")
    run = rrun.test(agent, *PYTEST, "--junit", "junit.xml", "pytest:")
    assert run.statuses.pop("test_lenient.py::test") == "xpass"
    assert "<failure" not in (tmp_path / "junit.xml").read_text()
    assert list(run.statuses.values()) == ["pass"] * 60
    ran_in = {(name.split("::")[0], log_of(run, name).split()[-1]) for name in run.statuses}
    assert len(ran_in) == 30 and len({process for _, process in ran_in}) <= 2


@pytest.mark.parametrize("call, status, timeout", [("abort", "crash", 0), ("pause", "timeout", 1)])
def test_an_abort_or_a_hang_has_both_stacks(rrun, agent, tmp_path, call, status, timeout):
    write(tmp_path / "test_bad.py", f"""
        import ctypes
        libc = ctypes.PyDLL(None)  # which keeps the interpreter's lock
        def test_before(): pass
        def test_bad():
            libc.write(2, b"device lost\\n", 12)
            libc.{call}()
        def test_after(): pass
        """)
    run = rrun.test(agent, *PYTEST, "--timeout", timeout, "pytest:", code=1)
    assert run.statuses == {"test_bad.py::test_before": "pass", "test_bad.py::test_bad": status,
                            "test_bad.py::test_after": "pass"}
    log = log_of(run, "test_bad.py::test_bad")
    assert "device lost" in log and 'test_bad.py", line 6 in test_bad' in log
    assert re.search(rf"#\d+ +{call} .*#\d+ +ffi_call ", run.out, re.S), run.out


def test_a_spoilt_process_fails_only_the_test_that_spoilt_it(rrun, agent, tmp_path, compile_c):
    """The library stands in for CUDA's, whose faults show later and for good."""
    compile_c("""
        static int code;
        void fault(void) { code = 700; }
        int cuCtxSynchronize(void) { return code; }
        int cuGetErrorName(int error, const char **name) { *name = "ILLEGAL_ADDRESS"; return 0; }
        """, "standin.so", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")
    write(tmp_path / "test_gpu.py", """
        import ctypes, os, pytest
        cuda, spoilt = ctypes.CDLL("./standin.so"), []
        @pytest.mark.parametrize("n", range(12))
        def test(n):
            assert cuda.cuCtxSynchronize() == 0
            if spoilt:
                pytest.skip("no device") if spoilt == [5] else os.abort()
            if n == 2:
                cuda.fault()
            if n in (5, 9):
                spoilt.append(n)
                assert 0
        """)
    run = rrun.test(agent, *PYTEST, "--batch", "12", "pytest:", code=1)
    assert len(run.results) == 12
    assert {name: result["reason"] for name, result in run.by_test.items()
            if result["status"] != "pass"} == {
        "test_gpu.py::test[2]": "it left CUDA unusable: ILLEGAL_ADDRESS",
        "test_gpu.py::test[5]": "assert 0", "test_gpu.py::test[9]": "assert 0"}


def test_a_crash_at_exit_is_traced_to_its_test(rrun, agent, tmp_path):
    write(tmp_path / "test_exit.py", """
        import atexit, os, pytest
        @pytest.mark.parametrize("n", range(8))
        def test(n):
            if n == 3:
                atexit.register(os._exit, 9)
        """)
    run = rrun.test(agent, *PYTEST, "--batch", "8", "pytest:", code=1)
    assert run.statuses == {f"test_exit.py::test[{n}]": "fail" if n == 3 else "pass"
                            for n in range(8)}
    assert len({result["job"] for result in run.results}) < 8


def test_no_filter_hides_a_collection_error(rrun, agent, tmp_path):
    write(tmp_path / "test_broken.py", "import no_such_module\n")
    write(tmp_path / "test_absent.py", "import pytest\npytest.importorskip('no_such_module')\n")
    write(tmp_path / "test_good.py", "def test(): pass\n")
    run = rrun.test(agent, *PYTEST, "--filter", "test_[ag]*", "pytest:", code=1)
    assert run.statuses == {"test_broken.py": "fail", "test_absent.py": "skip",
                            "test_good.py::test": "pass"}
    assert "No module named 'no_such_module'" in run.by_test["test_broken.py"]["reason"]
    listed = rrun("test", agent, *PYTEST, "--list", "pytest:", code=1)
    assert "test_good.py::test\n" in listed.out and "no_such_module" in listed.out + listed.err
    write(tmp_path / "test_broken.py", "def test(): pass\n")
    assert rrun.test(agent, *PYTEST, "--rerun-failed", "pytest:").statuses == {
        "test_broken.py::test": "pass"}


@pytest.mark.parametrize("conftest, arguments, code, text", [
    ("import no_such_module", "", 1, "No module named 'no_such_module'"),
    ("import os; os._exit(0)", "", 1, "before it had listed"),
    ("", "mistyped", 1, "not found: mistyped"),
    ("", "-k nothing", 2, "no test was found"),
    ("", "--collect-only", 2, "--list"),
], ids=["conftest", "exit", "path", "empty", "collect-only"])
def test_no_tests_is_never_a_pass(rrun, agent, tmp_path, conftest, arguments, code, text):
    write(tmp_path / "conftest.py", conftest)
    write(tmp_path / "test_good.py", "def test(): pass\n")
    run = rrun.test(agent, *PYTEST, f"pytest:{arguments}", code=code)
    assert text in run.out + run.err


def test_a_lost_runners_cases_all_run_again(rrun, start_agent, tmp_path):
    runner, sleep = start_agent(config="[env]\nDOOMED = 1\n"), f"86399.{os.getpid()}"
    write(tmp_path / "test_waits.py", f"""
        import os, pytest
        @pytest.mark.parametrize("n", range(4))
        def test(n):
            if n == 2 and os.environ.get("DOOMED"):
                os.execv("/bin/sleep", ["sleep", "{sleep}"])
        """)
    call = rrun.start("test", runner, *PYTEST, "--json", "events.jsonl", "pytest:")
    wait_until(lambda: find_processes(sleep), "the third test")
    runner.kill()
    runner.config.write_text(runner.config.read_text().replace("DOOMED", "SPARED"))
    runner.start()
    call.finish(0)
    assert [result["status"] for result in read_events(tmp_path / "events.jsonl", "result")
            ] == ["pass"] * 4


def test_two_sources_with_one_test_give_it_two_names(rrun, agent, tmp_path):
    """The first source's listing ends last, and its tests still get the plain names."""
    write(tmp_path / "conftest.py", """
        def pytest_addoption(parser):
            parser.addoption("--precision")
        def pytest_collection_finish(session):
            if session.config.getoption("precision") == "full":
                sum(range(10 ** 7))
        """)
    write(tmp_path / "test_sum.py", """
        def test(request):
            assert request.config.getoption("precision") == "full"
        """)
    sources = "pytest:mistyped", "pytest:--precision=full", "pytest:--precision=half"
    run = rrun.test(agent, *PYTEST, *sources, code=1)
    failures = {"pytest:mistyped": "fail", "test_sum.py::test (2)": "fail"}
    assert run.statuses == {**failures, "test_sum.py::test": "pass"}
    assert rrun.test(agent, *PYTEST, "--rerun-failed", *sources, code=1).statuses == failures


def test_shards_have_every_test_although_a_plugin_shuffles(rrun, agent, tmp_path):
    write(tmp_path / "conftest.py", """
        import os
        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: item.name, reverse=os.environ["SEED"] == "2")
        """)
    write(tmp_path / "test_two.py", "def test_a(): pass\ndef test_b(): pass\n")
    shards = [rrun("test", agent, *PYTEST, "--list", "-e", f"SEED={n}", "--shard", f"{n}/2",
                   "pytest:").out for n in (1, 2)]
    assert shards == ["test_two.py::test_a\n", "test_two.py::test_b\n"]


@pytest.mark.parametrize("batch", ["1", "auto"])
def test_a_forked_child_that_returns_to_pytest_hangs_nothing(rrun, agent, tmp_path, batch):
    write(tmp_path / "test_forks.py", """
        import os
        def test_child_fails():
            pid = os.fork()
            assert pid
            assert os.WEXITSTATUS(os.waitpid(pid, 0)[1]) == 1
        def test_later(): pass
        """)
    run = rrun.test(agent, *PYTEST, "--batch", batch, "pytest:")
    assert list(run.statuses.values()) == ["pass"] * 2


@pytest.mark.parametrize("rest", ["", "def test_rest(): pass"], ids=["last", "left-early"])
def test_a_fixtures_error_is_not_lost_with_a_test_that_runs_again(rrun, agent, tmp_path, rest):
    write(tmp_path / "test_leaks.py", f"""
        import pytest
        spoilt = []
        @pytest.fixture(scope="module")
        def pool():
            yield
            raise RuntimeError("a buffer has leaked")
        def test_leaks(pool): pass
        @pytest.mark.xfail
        def test_known():
            spoilt.append(True)
            assert False
        def test_innocent():
            assert not ({bool(rest)} and spoilt)
        {rest}
        """)
    run = rrun.test(agent, *PYTEST, "--batch", "4", "pytest:", code=1)
    assert [name for name, status in run.statuses.items() if status == "fail"] == [
        "test_leaks.py::test_leaks"]
    assert "a buffer has leaked" in run.by_test["test_leaks.py::test_leaks"]["reason"]


SPLITS = """
    def pytest_collection_modifyitems(items):
        del items[:1]
    """


@pytest.mark.parametrize("arguments, conftest, statuses", [
    ("a/test_a.py::test b/test_b.py::test", "", ["pass", "fail"]),
    ("--rootdir ci a/test_a.py b/test_b.py", "", ["pass", "fail"]),
    ("", SPLITS, ["fail"]),
], ids=["node-ids", "outside-rootdir", "split"])
def test_a_test_is_found_again_in_a_process_of_its_own(rrun, agent, tmp_path, arguments, conftest,
                                                       statuses):
    (tmp_path / "ci").mkdir()
    write(tmp_path / "conftest.py", conftest)
    write(tmp_path / "a/test_a.py", "import sys\ndef test(): assert 'b' not in sys.stdout.mode\n")
    write(tmp_path / "b/test_b.py", "def test(): raise ValueError('its own')\n")
    run = rrun.test(agent, *PYTEST, "--batch", 1, f"pytest:{arguments}", code=1)
    assert [run.statuses[name] for name in sorted(run.statuses)] == statuses
    assert "its own" in run.by_test[max(run.statuses)]["reason"]


def test_a_skipped_module_hides_no_broken_one_with_the_same_id(rrun, agent, tmp_path):
    (tmp_path / "ci").mkdir()
    write(tmp_path / "test_a.py", "import no_such_module\n")
    write(tmp_path / "test_b.py", "import pytest\npytest.importorskip('no_such_module')\n")
    write(tmp_path / "test_c.py", "def test(): pass\n")
    run = rrun.test(agent, *PYTEST, "pytest:--rootdir ci test_a.py test_b.py test_c.py", code=1)
    assert sorted(run.statuses.values()) == ["fail", "pass", "skip"]
    assert [status for name, status in run.statuses.items() if "test_a" in name] == ["fail"]


def test_hooks_need_only_the_oldest_pluggy_that_pytest_7_takes(rrun, agent, tmp_path):
    write(tmp_path / "old_pluggy.py", """
        import pytest
        mark = pytest.hookimpl
        def mark_as_in_0_12(hookwrapper=False, optionalhook=False, tryfirst=False, trylast=False):
            return mark(None, hookwrapper, optionalhook, tryfirst, trylast)
        pytest.hookimpl = mark_as_in_0_12
        """)
    write(tmp_path / "test_a.py", "def test(): pass\n")
    run = rrun.test(agent, "--pytest", "/usr/bin/python3 -m pytest -p old_pluggy", "pytest:")
    assert run.statuses == {"test_a.py::test": "pass"}
