"""A row in which `rrun why` looks for causes that are planted in real processes.

RRUN_WHY_TESTS sets how many tests there are. tests/unit/test_inquiry.c simulates the same.
"""
import json
import os
import random
import statistics
import time

from harness import Device, linux, write
from harness.build import compile_c

from .table import Figure, line

FINDINGS = ["neighbour", "order", "device", "changed", "flaky", "always", "unknown"]
EARLIER_CASES, FILES, VARIABLES = 12, 4, 3
FLAKE_RATES = [0.25, 0.1, 0.25, 0.5, 0.25, 0.75]
# A lock stands for the device's memory, and the first reader of a FIFO fails. Their folder is
# compiled in, since rrun would send a file that a variable names.
SOURCE = r"""
#include <gtest/gtest.h>
#include <fcntl.h>
#include <fstream>
#include <random>
#include <sys/file.h>

static std::string get(const std::string &name)
{
    return getenv(name.c_str()) ? getenv(name.c_str()) : "";
}
static bool spoilt;

struct Earlier : testing::TestWithParam<int> {};
TEST_P(Earlier, Runs) { spoilt |= get("CULPRIT") == std::to_string(GetParam()); }
INSTANTIATE_TEST_SUITE_P(, Earlier, testing::Range(0, EARLIER_CASES));

struct Last : testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, Last, testing::Values(0));
TEST_P(Last, Victim)
{
    std::string cause = get("CAUSE"), culprit = get("CULPRIT"), text;
    bool is_due = cause == "flaky" || cause == "always" || (cause == "order" && spoilt) ||
                  (cause == "device" && get("Setting" + culprit) == "b");
    for (int i = 0; i < FILES; i++) {
        std::ifstream("file" + std::to_string(i)) >> text;
        is_due |= cause == "changed" && culprit == std::to_string(i) && text == "new";
    }
    if (cause == "neighbour")
        is_due = flock(open(SHARED "/lock", O_RDONLY), LOCK_EX | LOCK_NB) < 0;
    char token;
    if (cause == "unknown")
        is_due = read(open(SHARED "/once", O_RDONLY | O_NONBLOCK), &token, 1) == 1;
    std::random_device random;
    ASSERT_FALSE(is_due && random() / (random.max() + 1.0) < std::stod(get("RATE")));
}
int main(int argc, char **argv) { testing::InitGoogleTest(&argc, argv); return RUN_ALL_TESTS(); }
"""
VICTIM = "planted/Last.Victim/0"


class Lab:
    """Two runners that differ in their variables. Failures happen on the second."""

    def __init__(self, bed):
        self.bed, self.shared = bed, bed.lab.new_folder("planted-")
        write(self.shared / "lock", "").chmod(0o666)
        os.mkfifo(self.shared / "once")
        (self.shared / "once").chmod(0o666)
        self.once = bed.stack.enter_context(open(self.shared / "once", "r+b", buffering=0))
        self.good, self.bad = (
            bed.tls(bed.agent(slots=4, devices=[Device("gpu0", shares=4)], system=self.shared,
                              config="[env]\n" + "".join(f"Setting{number} = {value}\n"
                                                         for number in range(VARIABLES))).port)
            for value in "ab")
        compile_c(SOURCE, bed.folder / "planted",
                  ["-lgtest", "-pthread", f"-DFILES={FILES}", f"-DEARLIER_CASES={EARLIER_CASES}",
                   f'-DSHARED="{self.shared}"'], "c++")

    def write_files(self, text):
        for number in range(FILES):
            write(self.bed.folder / f"file{number}", text)

    def write_neighbours(self, hog):
        """Three that outlast the victim."""
        write(self.bed.folder / "neighbours.jsonl", "".join(
            json.dumps({"name": f"neighbour{number}", "command": [
                "sh", "-c", f"flock -s {self.shared}/lock " * (number == hog) + "sleep 0.15"]})
            + "\n" for number in range(3)))

    def run_until(self, user, status, *arguments):
        for _ in range(200):
            run = user.test("--batch", 100, *arguments, code=None)
            if run.statuses[VICTIM] == status:
                return
        raise AssertionError(f"{arguments} never gave a {status}")

    def plant(self, cause, rate, chance):
        """Gives a user whose last run has the failure, and the right culprits."""
        user = self.bed.new_user()
        number = chance.randrange({"neighbour": 3, "order": EARLIER_CASES, "device": VARIABLES,
                                   "changed": FILES}.get(cause, 1))
        options = [f"--env=CAUSE={cause}", f"--env=CULPRIT={number}", f"--env=RATE={rate}",
                   *(f"--send=file{each}" for each in range(FILES))]
        self.write_files("old")
        if cause != "always":
            self.run_until(user, "pass", *(self.good if cause == "device" else self.bad), *options,
                           "--filter", VICTIM, "planted")
        self.write_files("new")
        self.write_neighbours(number if cause == "neighbour" else None)
        self.once.write(b"x" * (cause == "unknown"))
        # A rare failure takes some tries, whose passes must not become the last pass.
        self.run_until(user, "fail", *self.bad, *options, "--history", user.home / "tries.sqlite",
                       "neighbours.jsonl", "planted")
        return user, {"neighbour": [f"neighbour{number}"], "device": [f"Setting{number}"],
                      "order": [f"planted/Earlier.Runs/{number}"],
                      "changed": [f"file{number}"]}.get(cause, [])

    def ask(self, user):
        process = user.start("why", "--json", "-", "--why-limit", 0, *self.good, *self.bad, VICTIM)
        event = json.loads(process.communicate()[0])
        user.close()
        return event


def why(bed):
    """rrun why on planted causes of every finding, of which some show one time in four"""
    if not linux.IS_ROOT or not os.path.exists("/usr/include/gtest/gtest.h"):
        yield line("Planted causes", "needs root and GoogleTest")
        return
    count = int(os.environ.get("RRUN_WHY_TESTS", bed.scaled(70)))
    lab, chance = Lab(bed), random.Random(1)
    runs, seconds, wrong, accused, rare = [], [], [], 0, 0
    for number in range(count):
        cause = FINDINGS[number % len(FINDINGS)]
        is_rare = cause in FINDINGS[:4] and number % 3 == 2
        rate = FLAKE_RATES[number % 6] if cause == "flaky" else 0.25 if is_rare else 1
        user, culprits = lab.plant(cause, rate, chance)
        start = time.perf_counter()
        event = lab.ask(user)
        seconds.append(time.perf_counter() - start)
        runs.append(event["runs"])
        rare += is_rare
        accused += cause == "flaky" and event["finding"] in FINDINGS[:4]
        if (event["finding"], event["culprits"]) != (cause, culprits):
            wrong.append(f"{cause} {culprits} at {rate}: {event['text']!r}")
    right = count - len(wrong)
    yield line(f"{count} planted causes, {rare} of them 1 time in 4: right finding and culprit",
               f"{right} ({right / count:.1%})", target="≥ 95%", met=right >= 0.95 * count)
    yield line("Plain flakes among them that got an accusation", accused, target="0",
               met=not accused)
    yield line("Reruns for each, and their time",
               f"{statistics.median(runs):g} ({min(runs)}-{max(runs)}), {Figure(seconds)}")
    for text in wrong:
        yield line("Not right", text)


ROWS = [why]
