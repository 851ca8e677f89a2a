"""rrun bisect over images, for a program and for a recorded job."""
import re

from harness import read_events
from image_tools import make_root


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
