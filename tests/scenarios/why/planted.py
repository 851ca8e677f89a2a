"""Tests whose failures have known causes. A lock on a file stands for a device's memory."""
import json
import os

from harness import Device, wait_until, write

CASES = r"""
#include <gtest/gtest.h>
#include <cstdlib>

static bool spoilt;
TEST(Usm, First) {}
TEST(Usm, Second) {}
TEST(Usm, Spoils) { spoilt = true; }
TEST(Usm, Third) {}
TEST(Usm, Victim) { ASSERT_FALSE(spoilt); }
TEST(Usm, Last) {}
TEST(Gpu, Small) {}
TEST(Gpu, Hog) { ASSERT_EQ(system(getenv("HOG")), 0); }
TEST(Gpu, AfterHog) {}
int main(int argc, char **argv) { testing::InitGoogleTest(&argc, argv); return RUN_ALL_TESTS(); }
"""


class Gpus:
    """A runner whose tests can tell whether a hog is on their device."""

    def __init__(self, start, lab, devices=("gpu0",), shares=2, **options):
        self.folder = lab.new_folder("gpus-")
        for name in devices:
            write(self.folder / name, "").chmod(0o666)
        os.mkfifo(self.folder / "tokens")
        (self.folder / "tokens").chmod(0o666)
        self.runner = start(devices=[Device(name, shares=shares) for name in devices],
                            slots=shares * len(devices), system=self.folder, **options)
        self.hog = f"flock -s {self.folder}/$RRUN_DEVICE sleep 0.25"
        self.victim = f"flock -n {self.folder}/$RRUN_DEVICE true"
        # Exits with the next digit that give_tokens() has left, or else with 0.
        self.obedient = (f"exit 0$(dd if={self.folder}/tokens iflag=nonblock bs=1 count=1 "
                         "status=none 2>/dev/null)")
        self._tokens = os.open(self.folder / "tokens", os.O_RDWR | os.O_NONBLOCK)

    def give_tokens(self, digits):
        os.write(self._tokens, digits.encode())

    def close(self):
        os.close(self._tokens)


def write_manifest(folder, tests):
    """`tests` gives each name a script, or the fields of an entry with one for its command."""
    entries = [{"name": name, **(test if isinstance(test, dict) else {"command": test})}
               for name, test in tests.items()]
    write(folder / "tests.jsonl", "".join(
        json.dumps({**entry, "command": ["sh", "-c", entry["command"]]}) + "\n"
        for entry in entries))
    return "tests.jsonl"


def run_until_it_fails(rrun, *arguments, **options):
    """Whether two tests meet at the right moment is up to the machine."""
    runs = []

    def has_failed():
        runs.append(rrun.test(*arguments, code=None, **options))
        return runs[-1].code == 1
    wait_until(has_failed, "a run that fails")
    return runs[-1]


def explanations(run):
    """The `why` events of a call that had --json -, by their tests."""
    events = run.events if hasattr(run, "events") else map(json.loads, run.out.splitlines())
    return {event["test"]: event for event in events if event["event"] == "why"}


def ask_why(rrun, *arguments, code=0, **options):
    [event] = explanations(rrun("why", "--json", "-", *arguments, code=code, **options)).values()
    return event


def claim(event):
    return event["finding"], event["culprits"]
