import contextlib
import json

import pytest

from harness import Device, Rrun, program, write

# Each of these means something to a terminal, to XML, to HTML or to a CI system.
ODD_NAME = "../<b>&\"'\x1b[2J\n::error::name ##[error]name </script> ü"
ODD_OUTPUT = (b"nul\x00 esc\x1b]0;title\x07 \xff ]]> \xef\xbf\xbe \xc2\x9b\r::warning::cr\n"
              b"::error::output\n  ::add-mask::x\n##[error]x ##vso[task.x] [[ATTACHMENT|x]]\n"
              b"</script></pre><script>document.title='taken'</script>\n\x1b[31mred\x1b[0m\r\n")


def write_manifest(path, tests):
    """Each test is a shell script, a command, or a whole entry."""
    def entry(test):
        if isinstance(test, dict):
            return test
        return {"command": ["sh", "-c", test] if isinstance(test, str) else list(map(str, test))}
    return write(path, "".join(json.dumps({"name": name, **entry(test)}) + "\n"
                               for name, test in tests.items()))


@pytest.fixture
def manifest(tmp_path):
    return lambda tests, name="tests.jsonl": write_manifest(tmp_path / name, tests)


@pytest.fixture(scope="module")
def gpu_agent(start_module_agent):
    return start_module_agent(slots=4, devices=[
        Device("gpu0", shares=2, driver="1.5.100", features="gpu-intel gen12"),
        Device("gpu1", shares=2, driver="1.6.33276", features="gpu-intel dg2")])


@pytest.fixture(scope="module")
def mixed(lab, gpu_agent, tmp_path_factory):
    """One run with most statuses on each of two devices, as under GitHub Actions."""
    folder = tmp_path_factory.mktemp("mixed")
    write(folder / "odd", ODD_OUTPUT)
    write_manifest(folder / "tests.jsonl", {
        "math/passes": "echo fine",
        "math/fails-on-one": 'echo "on $RRUN_DEVICE"; echo why >&2; test $RRUN_DEVICE = gpu1',
        "crashes": [program("mishap"), "segv"],
        "skips": "exit 77",
        "known-bug": {"command": ["false"], "xfail": "gpu-intel"},
        "not-built": ["./missing"],
        "no-device": {"command": ["true"], "requires": "vulkan"},
        ODD_NAME: {"command": ["sh", "-c", "cat odd; exit 1"], "send": ["odd"]},
    })
    with contextlib.closing(Rrun(lab, folder)) as user:
        run = user.test(gpu_agent, "--keep", "0", "--each", "device", "--junit", "junit.xml",
                        "--html", "report.html", "tests.jsonl", code=1,
                        env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": folder / "summary"})
        run.folder, run.user, run.odd_name, run.odd_output = folder, user, ODD_NAME, ODD_OUTPUT
        yield run
    user.remove_home()
