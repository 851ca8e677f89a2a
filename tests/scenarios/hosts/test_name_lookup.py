"""A name server that never answers. No name is really looked up."""
import pytest

from harness import write

pytestmark = pytest.mark.unsanitized("a preloaded library must come after the sanitizer's")

HANGING_LOOKUP = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    if (!(hints->ai_flags & AI_NUMERICHOST))
        for (;;)
            pause();
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, port, hints, found);
}
"""


@pytest.fixture
def hanging(compile_c):
    return {"LD_PRELOAD": str(compile_c(HANGING_LOOKUP, "libhang.so", "-shared", "-fPIC"))}


def test_a_lookup_that_hangs_does_not_keep_rrun_from_exiting(rrun, lab, agent, hanging):
    run = rrun("-H", f"tls://localhost:{agent.port}", "--identity", lab.user("alice"), "--keep=0",
               "--connect-timeout=0.2", "true", env=hanging, code=125)
    assert "no answer within" in run.err


def test_a_lookup_that_hangs_holds_up_no_other_host(rrun, agent, hanging, tmp_path):
    write(tmp_path / "tests.txt", "true\n")
    run = rrun.test(agent, "-H", f"tls://localhost:{agent.port}", "--connect-timeout=1h",
                    "tests.txt", env=hanging)
    assert [result["host"] for result in run.results] == [agent.url]
