"""Landlock's first version lets no file move between folders, not even for rrun."""
import pytest
from older_kernel import kernels_version, pretend

from harness import write


@pytest.mark.skipif(not kernels_version(), reason="this kernel has no Landlock")
def test_files_are_listed_changed_and_brought_back(rrun, start_agent):
    runner = start_agent(allow="landlock", prepare=lambda _: pretend(1))
    log = write(rrun.cwd / "data/log", "1\n")
    write(rrun.cwd / "data/other")
    run = rrun(runner, "--sandbox=landlock", "sh", "-c", "ls data; echo 2 >>$PWD/data/log")
    assert (run.out, log.read_text()) == ("log\nother\n", "1\n2\n")
