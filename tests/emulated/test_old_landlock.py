"""The Landlock scenarios that need nothing of their agent but its port, with this kernel's own."""
import sys

import pytest

from harness import SOURCE

sys.path.append(str(SOURCE / "tests/scenarios/landlock"))
from test_landlock import (  # noqa: E402, F401
    test_a_crash_has_its_stack_and_a_denied_call_its_name, test_a_test_controls_its_own_processes,
    test_a_tests_own_sockets_terminals_and_ipc_work, test_only_a_held_device_opens, tries)


@pytest.fixture(scope="module")
def runner(start_module_agent):
    return start_module_agent(allow="landlock", devices=["gpu0", "gpu1"])
