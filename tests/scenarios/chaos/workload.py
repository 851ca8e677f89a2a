"""Tests whose right verdicts are known, and that notice when a file is not whole."""
import hashlib
import json
import os

from harness import write

MARKER = f"chaos-test-{os.getpid()}"  # several seeds may be played at once
VERDICTS = {"pass": "exit 0", "fail": "exit 3", "skip": "exit 77", "crash": "kill -SEGV $$"}
EXIT_CODES = {"pass": 0, "fail": 3, "skip": 77, "crash": -11}
DATA_FILES = 6

# The first file is named in the arguments and so sent up front. The second is fetched on demand.
SCRIPT = """#!/bin/sh
for file in "$3" "data/$4"; do
    { read -r sum; [ "$sum" = "$(sha256sum)" ]; } < "$file" || exit 9
done
sleep 0.0$5
echo "$2"
%s
"""


class Workload:
    def __init__(self, folder, random):
        self.folder, self.random = folder, random
        for verdict, ending in VERDICTS.items():
            write(folder / f"{verdict}.sh", SCRIPT % ending)
        (folder / "data").mkdir()
        for number in range(DATA_FILES):
            self.change_input(number)

    def change_input(self, number=None):
        """Replaces a data file, as a build would, by another that holds its own checksum."""
        body = self.random.randbytes(self.random.randrange(1, 400_000))
        draft = self.folder / "draft"
        draft.write_bytes(f"{hashlib.sha256(body).hexdigest()}  -\n".encode() + body)
        number = self.random.randrange(DATA_FILES) if number is None else number
        os.replace(draft, self.folder / "data" / str(number))

    def command(self, name, verdict):
        first, second = (self.random.randrange(DATA_FILES) for _ in range(2))
        return [f"./{verdict}.sh", MARKER, name, f"data/{first}", str(second),
                str(self.random.randrange(10))]

    def pick_verdict(self):
        return self.random.choices(list(VERDICTS), weights=[6, 2, 1, 1])[0]

    def write_manifest(self, count):
        """Gives each test's right verdict."""
        right = {f"test-{number}": self.pick_verdict() for number in range(count)}
        write(self.folder / "tests.jsonl", "".join(
            json.dumps({"name": name, "command": self.command(name, verdict)}) + "\n"
            for name, verdict in right.items()))
        return right
