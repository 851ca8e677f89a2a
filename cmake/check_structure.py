#!/usr/bin/env python3
"""Fails if a program's files use each other in a circle, or if two of its structs share a name.

A file uses another when its object file needs a symbol that the other's defines.
"""
import argparse
import re
import subprocess
import sys
from collections import defaultdict, deque
from pathlib import Path

# uses[a][b] holds the symbols that the file a takes from the file b.
Uses = dict[str, dict[str, list[str]]]


def source_name(object_file: Path, build: Path) -> str:
    """BUILD/agent/CMakeFiles/TARGET.dir/jobs/job.c.o comes from agent/jobs/job.c."""
    relative = str(object_file.resolve().relative_to(build.resolve()))
    return re.sub(r"CMakeFiles/[^/]+\.dir/|\.o$", "", relative)


def read_uses(sources: dict[str, str]) -> Uses:
    """`sources` gives the source file's name for each object file's path."""
    listing = subprocess.run(["nm", "--portability", "--print-file-name", "--extern-only",
                              *sources], check=True, stdout=subprocess.PIPE, text=True).stdout
    owners: dict[str, str] = {}
    needs: list[tuple[str, str]] = []
    for line in listing.splitlines():
        path, _, fields = line.rpartition(": ")
        symbol, kind = fields.split()[:2]
        if kind in "Uvw":
            needs.append((sources[path], symbol))
        else:
            owners[symbol] = sources[path]
    uses: Uses = {name: defaultdict(list) for name in sources.values()}
    for user, symbol in needs:
        if symbol in owners:
            uses[user][owners[symbol]].append(symbol)
    return uses


def shortest_circle(uses: Uses, start: str) -> list[str]:
    """The files of a shortest way from `start` back to itself, or none."""
    ways, seen = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        if start in uses[way[-1]]:
            return way
        for used in sorted(uses[way[-1]].keys() - seen):
            seen.add(used)
            ways.append([*way, used])
    return []


def describe_circles(uses: Uses) -> list[str]:
    """Describes enough circles, shortest first, to name every file that lies on one."""
    faults: list[str] = []
    named: set[str] = set()
    for circle in sorted((shortest_circle(uses, name) for name in sorted(uses)), key=len):
        if not named.issuperset(circle):
            named.update(circle)
            steps = [f"  {user} -> {used}: {', '.join(uses[user][used])}"
                     for user, used in zip(circle, circle[1:] + circle[:1])]
            faults.append("\n".join([f"a circle of {len(circle)} files:", *steps]))
    return faults


def describe_twins(source: Path, names: list[str]) -> list[str]:
    """Looks at the named files, and at every header in and below their folders."""
    # Generated files are not in the checkout.
    files = {source / name for name in names if (source / name).exists()}
    for folder in {file.parent for file in files}:
        files.update(folder.rglob("*.h"))
    places: dict[str, list[str]] = defaultdict(list)
    for file in sorted(files):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            for name in re.findall(r"\b(?:struct|union) (\w+) \{", line):
                places[name].append(f"{file.relative_to(source)}:{number}")
    return [f"{len(where)} structs are named {name}: {', '.join(where)}"
            for name, where in sorted(places.items()) if len(where) > 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the top of the checkout")
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("objects", type=Path, nargs="+", help="all object files of one program")
    arguments = parser.parse_args()
    sources = {str(path): source_name(path, arguments.build) for path in arguments.objects}
    faults = describe_circles(read_uses(sources))
    faults += describe_twins(arguments.source, list(sources.values()))
    print("\n".join(faults) or f"{len(sources)} files: no circle, and no two structs of one name")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
