import contextlib

import pytest
from planted import CASES, Gpus


@pytest.fixture
def rrun(new_user, lab):
    user = new_user()
    user.env["RRUN_IDENTITY"] = str(lab.user())
    return user


@pytest.fixture(scope="module")
def gpu(start_module_agent, lab):
    with contextlib.closing(Gpus(start_module_agent, lab)) as made:
        yield made


@pytest.fixture
def cases(compile_c):
    return compile_c(CASES, "cases", "-lgtest", "-pthread", compiler="c++").name
