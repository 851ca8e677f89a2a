"""A large file must not push the agent's own code out of memory."""
import os
import re

import pytest

from harness import write
from harness.processes import read_proc


@pytest.mark.unsanitized("the sanitizer makes mlock() do nothing")
def test_the_agent_locks_its_code_only_for_a_large_file(rrun, start_agent, tmp_path):
    runner = start_agent()

    def locked_after(size):
        os.truncate(write(tmp_path / "data"), size)
        rrun(runner, "--send", "data", "true")
        return int(re.search(rb"VmLck:\s*(\d+)", read_proc(runner.pid, "status"))[1])

    assert locked_after(2 ** 20) == 0
    assert locked_after(256 * 2 ** 20) > 0
