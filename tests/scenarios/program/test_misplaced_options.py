"""An option of another command says which."""
import pytest

from harness import write


@pytest.mark.parametrize("words, code, owner", [
    (["--retries", "2", "true"], 125, "'rrun test'"),
    (["--retries=2", "true"], 125, "'rrun test'"),
    (["-j4", "true"], 125, "'rrun test'"),
    (["hosts", "--timeout=1"], 2, "'rrun PROGRAM'"),
    (["test", "--pki=ca"], 2, "'rrun install'"),
])
def test_on_the_command_line(rrun, words, code, owner):
    said = rrun(*words, code=code).err
    assert owner in said and "did you mean" not in said


def test_in_a_config_file(rrun, tmp_path):
    write(tmp_path / "rrun.conf", "[defaults]\nretries = 2\n")
    said = rrun("true", code=125).err
    assert "rrun.conf:2" in said and "command-line option of 'rrun test'" in said


def test_a_slip_still_gets_a_suggestion(rrun):
    assert "did you mean --timeout?" in rrun("--timeuot=1", "true", code=125).err
