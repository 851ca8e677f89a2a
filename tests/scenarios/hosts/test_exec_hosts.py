"""exec: hosts."""
from harness import AGENT, find_processes, wait_until, write


def test_a_command_carries_the_agent(rrun):
    run = rrun("-H", f"exec:echo Welcome; echo noise >&2; cat | {AGENT} stdio", "cat", input="hi")
    assert (run.out, run.err) == ("hi", "")


def test_a_failing_command_is_quoted(rrun):
    run = rrun("-H", "exec:echo No such container: box >&2; exit 1", "true", code=125)
    assert run.err.endswith(": No such container: box\n")


def test_a_command_without_stdin_gets_a_hint(rrun):
    assert "need -i" in rrun("-H", "exec:true", "true", code=125).err


def test_a_command_that_hangs_is_ended(rrun):
    run = rrun("-H", "exec:sleep 4711; true", "--connect-timeout=0.2", "true", code=125)
    assert "no answer within" in run.err
    wait_until(lambda: not find_processes("4711"), "the command to end")


def test_separate_agents_exclude_each_other_from_a_gpu(rrun, lab, tmp_path):
    folder = lab.new_folder("shared-")
    folder.chmod(0o777)
    write(folder / "gpu0", "").chmod(0o666)
    write(tmp_path / "agent.conf",
          f"[agent]\ndiscover = no\n[device gpu0]\nnodes = {folder}/gpu0\n")
    host = ["-H", f"exec:{AGENT} stdio --config agent.conf", "--keep=0", "--sandbox=off"]
    script = f"mkdir {folder}/held && sleep 0.1 && rmdir {folder}/held"
    for call in [rrun.start(*host, "sh", "-c", script) for _ in range(4)]:
        call.finish()
