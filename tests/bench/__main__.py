"""Measures rrun beside its peers, taking turns, with default settings and the full sandbox.

RRUN_BUILD=FOLDER measures the programs of that build, such as another commit's.
"""
import argparse
import contextlib
import os
import platform
import re
import sys
from pathlib import Path

from harness import SANITIZED, linux, network, processes

from . import (batches, calls, causes, growth_tenfold, images, kernels, stalls, storms, suites,
               transfers, without_mounts, workspaces)
from .bed import Bed
from .table import HEADING

ROWS = {row.__name__: row
        for module in (suites, batches, kernels, calls, storms, transfers, workspaces, images,
                       without_mounts, stalls, causes, growth_tenfold)
        for row in module.ROWS}


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ROW", help="all of them by default:\n"
                        + "\n".join(f"{name:10}{row.__doc__}" for name, row in ROWS.items()))
    parser.add_argument("--quick", action="store_true",
                        help="a tenth of the work: for trying a change, not for quoting")
    parser.add_argument("--smoke", action="store_true", help="only see that the rows run")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; there are {', '.join(ROWS)}")
    if SANITIZED:
        parser.error("RRUN_BUILD names a sanitized build")
    return arguments


def main():
    arguments = parse_arguments()
    scale = 0.005 if arguments.smoke else 0.1 if arguments.quick else 1
    linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1)
    if linux.IS_ROOT:
        network.leave_machine_network()
    print(f"{describe_machine()}. Medians, with the least and the most.\n\n{HEADING}", flush=True)
    broken = False
    for name in arguments.names or ROWS:
        with contextlib.ExitStack() as stack:
            try:
                for line in ROWS[name](Bed(stack, scale)):
                    print(line, flush=True)
            except AssertionError as failure:
                print(f"{name} could not be measured: {failure}", file=sys.stderr)
                broken = True
        processes.end_children(lambda pid: True)
    return broken


sys.exit(main())
