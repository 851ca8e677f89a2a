import shutil

import pytest
from gpu_lab import NEW_DRIVER, start_gpu_runner
from harness import program


@pytest.fixture
def usm_copy(tmp_path):
    """A test that crashes in the driver with UseBindlessMode and EnableDirectSubmission."""
    shutil.copy(program("usm_copy"), tmp_path)
    return "./usm_copy"


@pytest.fixture
def rrun(new_user, lab):
    """As usual, but its identity is set once, as a member of a lab has it."""
    user = new_user()
    user.env["RRUN_IDENTITY"] = str(lab.user())
    return user


@pytest.fixture
def colleague(new_user, lab, tmp_path_factory):
    """Another member of the lab, with no checkout."""
    user = new_user(tmp_path_factory.mktemp("elsewhere"))
    user.env["RRUN_IDENTITY"] = str(lab.user("bob"))
    return user


@pytest.fixture(scope="module")
def good(start_module_agent, lab):
    return start_gpu_runner(start_module_agent, lab)


@pytest.fixture(scope="module")
def bad(start_module_agent, lab):
    """Its driver is newer, and its admin has switched direct submission on."""
    return start_gpu_runner(start_module_agent, lab, NEW_DRIVER, "EnableDirectSubmission = 1")
