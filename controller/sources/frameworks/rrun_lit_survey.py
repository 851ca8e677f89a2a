"""Tells rrun, on the caller's machine, what a lit command line needs. It loads no suite."""
from __future__ import annotations

import argparse
import json
import os
import site
import sys
from pathlib import Path
from typing import Any, Iterator, NoReturn

# lit's options for a whole run, by their place in its parsed arguments, and rrun's for each.
STAND_INS = {
    "output": ("--output", "--json"),
    "xunit_xml_output": ("--xunit-xml-output", "--junit"),
    "resultdb_output": ("--resultdb-output", "--json"),
    "time_trace_output": ("--time-trace-output", "--html"),
    "max_failures": ("--max-failures", "--max-failures"),
    "timeout": ("--max-time", "--time-limit"),
    "ignoreFail": ("--ignore-fail", "--expect"),
}


def find_above(path: Path, *names: str) -> Path | None:
    return next((folder for folder in (path, *path.parents)
                 if any(os.path.exists(folder / name) for name in names)), None)


def folders_of(test_path: str, prefix: str) -> Iterator[Path]:
    """A configuration that cannot see a tool may skip its tests, and so fail nothing."""
    suite = find_above(Path(os.path.abspath(test_path)), *(
        f"{prefix}{kind}.cfg{ending}" for kind in ("", ".site") for ending in ("", ".py")))
    build = suite and find_above(suite, "CMakeCache.txt")
    yield from filter(None, (suite, build))
    for line in (build / "CMakeCache.txt").read_bytes().splitlines() if build else ():
        source = Path(os.fsdecode(line.partition(b"=")[2]))
        if line.startswith(b"CMAKE_HOME_DIRECTORY:") and (source / "CMakeLists.txt").exists():
            yield source


def main(lit: Any) -> NoReturn:
    sys.argv.pop()
    # rrun passes on a complaint about the arguments, which lit's long usage would bury.
    setattr(argparse.ArgumentParser, "print_usage", lambda *_: None)
    options = lit.cl_arguments.parse_args()
    package = os.path.dirname(os.path.abspath(lit.__file__))
    print("\n" + json.dumps({
        "package": package,
        # pip install --user puts it below a home that the test does not have.
        "pythonpath": site.USER_SITE if os.path.dirname(package) == site.USER_SITE else None,
        "folders": ":".join(dict.fromkeys(
            str(folder) for path in options.test_paths
            for folder in folders_of(path, options.configPrefix or "lit"))),
        "notices": [f"lit's {own} has no effect here; use rrun's {other}"
                    for place, (own, other) in STAND_INS.items() if getattr(options, place, None)],
    }))
    sys.exit(0)
