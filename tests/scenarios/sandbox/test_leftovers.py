"""What a test's other processes do after its end, and what is said of those that it killed."""
import pytest

from harness import program, write

MISHAP = program("mishap")


@pytest.fixture(params=["full", "landlock", "no-namespaces"])
def level(request, lenient):
    return [lenient, "--sandbox", request.param]


@pytest.mark.parametrize("redirection, stream", [
    ("> >(tee /dev/null)", "out"),
    ("> >(sort | cat) 2>&-", "out"),
    ("> >(sleep 0.3; cat >&2)", "err"),
])
def test_output_that_a_leftover_still_has_arrives(rrun, level, redirection, stream):
    run = rrun(*level, "bash", "-c", f"exec {redirection}; echo FAIL")
    assert getattr(run, stream) == run.out + run.err == "FAIL\n"


def test_ctests_expression_sees_what_went_through_tee(rrun, agent, tmp_path):
    write(tmp_path / "build/CTestTestfile.cmake", "".join(
        f'add_test(t{i} bash -c "exec > >(tee log{i}); echo FAIL")\n'
        f"set_tests_properties(t{i} PROPERTIES FAIL_REGULAR_EXPRESSION FAIL)\n" for i in range(10)))
    assert list(rrun.test(agent, "build", code=1).statuses.values()) == ["fail"] * 10


def test_a_server_that_is_ending_anyway_is_not_noted(rrun, level):
    script = """cd "$TMPDIR"; mkfifo ready never
        exec 3<> ready
        bash -c 'trap "echo >&3; read -t 0.05 <> never; exit" TERM
                 echo >&3; while :; do read -t 0.01 <> never; done' &
        read <&3; kill $!; read <&3"""
    assert rrun(*level, "bash", "-c", script).err == ""


def test_a_stray_that_never_stops_writing_is_killed(rrun, agent):
    script = "while echo more; do read -t 0.01 <> <(:); done & exit 3"
    run = rrun(agent, "bash", "-c", script, code=3)
    assert "stray process" in run.err


def test_a_leftover_cannot_time_a_test_out(rrun, agent):
    assert "timed out" not in rrun(agent, "--timeout", "0.9", "sh", "-c", "sleep 600 &").err


KILLS = "for s in KILL TERM SEGV KILL TERM; do sleep 600 & kill -$s $!; wait $!; done 2> /dev/null"


def test_children_that_a_failing_test_killed_get_one_line(rrun, agent):
    run = rrun(agent, "sh", "-c", f"{KILLS}; exit 1", code=1)
    summary, again = run.err.splitlines()
    assert "child processes died, perhaps on purpose" in summary
    assert "by SIGTERM" in summary
    assert "#0" in rrun("show", agent, again.split()[-1]).out


def test_a_real_crash_among_them_keeps_its_stack(rrun, agent):
    run = rrun(agent, "sh", "-c", f'"$0" segv; {KILLS}; exit 1', MISHAP, code=1)
    assert run.err.count("#0 ") == 1
    assert "write_wild" in run.err


def test_a_child_whose_end_the_test_passes_on_keeps_its_stack(rrun, agent):
    run = rrun(agent, "sh", "-c", "sh -c 'kill $$'; exit $?", code=143)
    assert "child process" in run.err
    assert "#0 " in run.err
