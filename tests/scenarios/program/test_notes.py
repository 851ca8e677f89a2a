"""One program gets a line on what rrun left out only if it does not pass."""
import pytest

from harness import program


@pytest.mark.parametrize("ending, code, is_said", [
    ("true", 0, False),
    ("""echo 'PIGLIT: {"result": "pass"}'""", 0, False),
    ("exit 1", 1, True),
    ("exit 77", 77, True),
    ("""echo 'PIGLIT: {"result": "skip"}'""", 0, True),
    ("""echo 'PIGLIT: {"result": "fail"}'""", 0, True),
])
def test_a_denied_call_is_named_unless_the_program_passes(rrun, agent, ending, code, is_said):
    run = rrun(agent, "sh", "-c", f'"$0" call=io_uring_setup; {ending}', program("attempt"),
               code=code)
    assert run.err.count("denied the system call io_uring_setup") == is_said
    assert run.err.count("\n") == is_said
