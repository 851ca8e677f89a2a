"""rrun bisect over drivers, for a program and for a recorded job."""
import os
import random
import re

import pytest
from harness import read_events, write
from standins import LEVEL_ZERO, library, neo, run_one

# Dies in one run of three with a driver that has the race. Its dice are the bytes of a FIFO.
ROLLS = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words)
{
    void *driver = dlopen(words[1], RTLD_NOW);
    FILE *dice = fopen(words[2], "r");
    if (!driver || !dice)
        return 1;
    setbuf(dice, NULL);
    if (fgetc(dice) == 0 && strstr(((const char *(*)(void))dlsym(driver, "tag"))(), "race"))
        abort();
}
"""


def bisect(rrun, *arguments, code=0):
    [event] = read_events(rrun("bisect", "--json", "-", *arguments, code=code).out, "bisect")
    return event


@pytest.mark.unsanitized("it only counts right answers, in over a thousand runs")
def test_a_failure_in_one_run_of_three_is_found_among_32_drivers(rrun, start_agent, lab, outside,
                                                                 compile_c):
    """One run at a time, so that each seed always plays out alike."""
    folder = lab.new_folder("dice-")
    runner = start_agent(system=folder)
    rolls = compile_c(ROLLS, "rolls")
    sound, racy = ([str(neo(outside / f"{tag}-{number}", f"1.6.{number}", tag=tag))
                    for number in range(32)] for tag in ("sound", "race"))
    right, runs = 0, []
    for seed in range(20):
        chance, dice = random.Random(seed), folder / f"dice-{seed}"
        first_bad = chance.randrange(1, 32)
        drivers = sound[:first_bad] + racy[first_bad:]
        os.mkfifo(dice)
        dice.chmod(0o666)
        with open(dice, "r+b", buffering=0) as held:
            held.write(bytes(chance.randrange(3) for _ in range(4096)))
            event = bisect(rrun, runner, "-j", 1, "--no-evidence",
                           *[f"--driver={each}" for each in drivers], "--", rolls, LEVEL_ZERO, dice,
                           code=None)
        right += [event["last_good"], event["first_bad"]] == drivers[first_bad - 1:first_bad + 1]
        runs.append(event["runs"])
    print(f"{right} of 20 right, in {sorted(runs)} runs")
    assert right >= 19


@pytest.fixture
def drivers(tmp_path):
    """neo-4 is the first that crashes. neo-2 needs a library that nobody has."""
    for number in range(7):
        neo(tmp_path / f"neo-{number}", f"1.6.{number}", tag="crashes" if number >= 4 else None)
    lost = library(tmp_path / "lost", "liblost.so.1")
    (tmp_path / "neo-2/lib" / LEVEL_ZERO).unlink()
    library(tmp_path / "neo-2/lib", LEVEL_ZERO, "1.6.2", flags=["-Wl,--no-as-needed", str(lost)])
    lost.unlink()
    return [f"--driver=neo-{number}/" for number in range(7)]


def test_a_driver_that_cannot_be_loaded_is_stepped_over(rrun, agents, drivers, loads, tmp_path):
    write(tmp_path / "check", f'#!/bin/sh\ntag=$({loads} {LEVEL_ZERO}) || kill -ABRT $$\n'
                              '[ "$tag" != none ]\n')
    event = bisect(rrun, *agents, "--no-evidence", *drivers, "./check")
    assert (event["last_good"], event["first_bad"]) == ("neo-3/", "neo-4/")
    assert event["versions"][2]["passes"] == 0


def test_a_recorded_job_gets_each_driver(rrun, agent, drivers, loads):
    said = rrun("-v", agent, drivers[-1], loads, LEVEL_ZERO, code=None).err
    job = re.search(r"as job ([0-9a-f]+)", said)[1]
    loads.unlink()
    event = bisect(rrun, agent, "--no-evidence", "--driver=runner", *drivers[3:], job)
    assert (event["last_good"], event["first_bad"]) == ("neo-3/", "neo-4/")


def test_a_recorded_job_does_not_blame_a_driver_that_cannot_be_loaded(rrun, agent, drivers, loads):
    script = f'[ "$({loads} {LEVEL_ZERO})" = 1.6.1 ]'
    job = run_one(rrun, agent, f"sh -c '{script}'", drivers[3], code=1)["job"]
    event = bisect(rrun, agent, "--no-evidence", *drivers[1:4], job, code=1)
    assert (event["finding"], event["candidates"]) == ("range", ["neo-2/", "neo-3/"])


def test_only_one_thing_may_have_several_versions(rrun, drivers):
    said = rrun("bisect", *drivers, "--vary=A=1", "--vary=A=2", "true", code=2).err
    assert "one thing at a time" in said
    assert "neo-9" in rrun("bisect", *drivers, "--driver=neo-9", "true", code=2).err
