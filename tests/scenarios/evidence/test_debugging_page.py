"""Runs the commands of docs/debugging.md, and looks for the output that it shows."""
import re

import pytest
from gpu_lab import job_of
from harness import SOURCE, write

FAILING_JOB, PASSING_JOB = "3f9c2a71d0b4", "8d07e5b1c6aa"


def commands_of(page):
    for block in re.findall(r"```console\n(.*?)```", page, re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def pattern_of(line):
    """Offsets, build ids and jobs differ from run to run, and ... stands for any text."""
    pattern = re.escape(line.strip()).replace(r"\.\.\.", ".*")
    return re.sub(r"(?<=\+0x)[0-9a-f]+|\b[0-9a-f]{12,16}\b", "[0-9a-f]+", pattern)


@pytest.mark.needs("gdb")
def test_the_commands_do_what_the_page_shows(rrun, good, bad, usm_copy, tmp_path):
    write(tmp_path / "rrun.conf",
          f"[host gen12-a]\naddress = {good.url}\n[host gen12-b]\naddress = {bad.url}\n")
    names = {"tls://gen12-a": good.url, "tls://gen12-b": bad.url,
             PASSING_JOB: job_of(rrun, good, "--profile", "bindless", usm_copy)[:12]}
    page = (SOURCE / "docs/debugging.md").read_text()
    steps = list(commands_of(page))
    assert len(steps) == page.count("\n$ ")
    for command, shown in steps:
        for example, real in names.items():
            command, shown = command.replace(example,
                                             real), [line.replace(example, real) for line in shown]
        output = rrun.tool("sh", "-c", f"({command}) 2>&1", code=None).out
        assert re.search(".*\n(?s:.*?)".join(map(pattern_of, shown)),
                         output), f"$ {command}\n{output}"
        if FAILING_JOB not in names:
            names[FAILING_JOB] = re.search(r"rrun repro -H \S+ (\w+)", output)[1]
