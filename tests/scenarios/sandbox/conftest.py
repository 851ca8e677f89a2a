import pytest

from harness import linux, program


@pytest.fixture(params=["unprivileged", "root"])
def runner(request, agents):
    """Each of the shared agents: the sandbox is built differently for the two."""
    if request.param == "root" and not linux.IS_ROOT:
        pytest.skip("needs root")
    return agents[request.param == "root"]


@pytest.fixture(scope="module")
def lenient(start_module_agent):
    """An agent that allows the network and the weaker levels. It is root's if it can be."""
    def mount_terminals(agent):
        linux.mount("devpts", "/dev/pts", "devpts", options="ptmxmode=0666")

    return start_module_agent(root=linux.IS_ROOT, allow="net, landlock, no-namespaces, off",
                              prepare=mount_terminals)


@pytest.fixture
def attempt(rrun):
    """attempt([OPTION...], NAME...) gives 'ok' or an error's name for each. See attempt.c."""
    def run(options, *names):
        lines = rrun(*options, "--discard", program("attempt"), *names).out.splitlines()
        return [line.rpartition(" ")[2] for line in lines]
    return run
