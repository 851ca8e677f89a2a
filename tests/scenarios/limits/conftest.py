import pytest

from harness import SANITIZED

# A sanitizer reserves terabytes of address space.
CAPS = ["--cpu=30"] if SANITIZED else ["--cpu=5", f"--as={768 * 2 ** 20}"]


@pytest.fixture
def capped(rrun, agent):
    """Runs 'rrun test' on the shared agent, or one program with command=[]. `caps` are prlimit's
    options, in place of the usual ones."""
    def run(*arguments, command=("test",), caps=CAPS, **options):
        return rrun.tool("prlimit", *caps, *rrun.command(*command, agent, "--keep", 0, *arguments),
                         **options)
    return run
