"""The tutorial's own commands, typed into one shell, print what the page shows."""
import re
import subprocess

import pytest
from harness import SOURCE, linux

PAGE = (SOURCE / "docs/tutorial.md").read_text()
JOB = r"\b[0-9a-f]{12}\b"


def steps():
    """The commands of the numbered sections, each with the lines of output that the page shows."""
    numbered = PAGE.partition("\n## Next")[0]
    for kind, text in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", numbered):
        if kind == "sh":
            yield text, []
            continue
        assert kind == "console"
        for step in re.split(r"(?m)^\$ ", text)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def find_in_order(shown, printed):
    """Each shown line is a whole line of the output. Returns the real job id for each shown one."""
    jobs, lines = {}, iter(printed.splitlines())
    for line in filter("...".__ne__, shown):
        pattern = re.sub(JOB, lambda _: f"({JOB})", re.escape(line).replace(r"\.\.\.", ".*"))
        match = next(filter(None, (re.fullmatch(pattern, each) for each in lines)), None)
        assert match, f"the page shows {line!r}, but the command printed:\n{printed}"
        jobs.update(zip(re.findall(JOB, line), match.groups()))
    return jobs


# Only root's scenarios have a network of their own, where the page's ports are sure to be free.
@pytest.mark.root
@pytest.mark.parametrize("has_namespaces", [True, False], ids=["full", "landlock"])
def test_the_tutorial_goes_as_printed(rrun, has_namespaces):
    shell = rrun.start_tool("bash", stdin=subprocess.PIPE, stderr=subprocess.STDOUT,
                            preexec_fn=None if has_namespaces else
                            lambda: linux.deny_calls("unshare"))

    def enter(command):
        """Returns the output, and whether no command failed."""
        shell.seen["stdout"].clear()
        # As on a terminal, a command must not read the ones that follow it.
        shell.stdin.write(f"failed=0\n{{ {command}\n}} </dev/null\necho \"<$failed>\"\n"
                          "echo END OF STEP\n".encode())
        printed = shell.expect("END OF STEP\n")
        return printed, "<0>\n" in printed

    enter("trap failed=1 ERR")
    jobs = {}
    for command, shown in steps():
        printed, has_passed = enter(re.sub(JOB, lambda job: jobs[job[0]], command))
        if command == "rrun doctor" and not has_namespaces:
            assert re.search(r"fault +namespaces", printed)
            if not re.search(r"ok +landlock", printed):
                pytest.skip("this kernel has no Landlock")
            enter(re.search(r"`(export RRUN_SANDBOX=.*?)`", PAGE)[1])
            continue
        if command.endswith("&"):
            printed = shell.expect(shown[-1] + "\n")
        jobs.update(find_in_order(shown, printed))
        is_meant_to_fail = bool(re.search("SIGSEGV|1515870813", "".join(shown)))
        assert has_passed != is_meant_to_fail, f"{command}\n{printed}"
    assert jobs, "no step showed a job"
    assert not list(rrun.cwd.iterdir())
