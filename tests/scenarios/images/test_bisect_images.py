"""rrun bisect over images, for a program and for a recorded job."""
import re

from harness import read_events
from image_tools import job_of, make_root


def test_it_finds_the_first_bad_image(rrun, agent, outside):
    """The second has no shell, so it cannot run."""
    roots = [str(make_root(outside / f"root-{number}", {"etc/level": f"{number}\n"},
                           programs=("cat",) if number == 1 else ("sh", "cat")))
             for number in range(5)]
    images = [f"--image={root}" for root in roots]
    command = ["sh", "-c", "[ $(cat /etc/level) -lt $LIMIT ]"]
    said = rrun("-v", agent, images[-1], "-e", "LIMIT=3", *command, code=1).err
    for subject in (["--vary", "LIMIT=3", *command], [re.search(r"as job ([0-9a-f]+)", said)[1]]):
        run = rrun("bisect", agent, "--json", "-", *images, *subject)
        [event] = read_events(run.out, "bisect")
        assert [event["last_good"], event["first_bad"]] == roots[2:4]


def test_an_image_that_is_too_old_for_a_recorded_job_is_stepped_over(rrun, agent, outside,
                                                                     compile_c):
    images = []
    for number, (version, status) in enumerate([("V1", 0), ("V2", 0), ("V2", 1)]):
        root = make_root(outside / f"root-{number}", {"versions": f"{version} {{ status; }};"})
        library = compile_c(f"int status(void) {{ return {status}; }}", root / "usr/lib/libs.so",
                            "-shared", "-Wl,-soname,libs.so",
                            f"-Wl,--version-script={root}/versions")
        images.append(f"--image={root}")
    program = compile_c("int status(void); int main(void) { return status(); }", "test", library)
    job = job_of(rrun, agent, images[-1], program, code=1)
    [event] = read_events(rrun("bisect", agent, "--json", "-", *images, job).out, "bisect")
    assert event["first_bad"] == str(outside / "root-2")
    assert event["versions"][0]["runs"] and not event["versions"][0]["failures"]
