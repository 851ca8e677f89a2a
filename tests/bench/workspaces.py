"""The row about files on demand."""
import itertools
import os

from .table import beside, take_turns, timed

FOLDERS, FILE_BYTES = 200, 100_000


def workspace(bed):
    """a test that reads one file of 200,000"""
    count, runner, numbers = bed.scaled(200_000), bed.agent(), itertools.count()
    users = [bed.new_user(), bed.new_user()]
    for user, files in zip(users, (count, 1)):
        user.cwd = bed.folder / f"with-{files}"
        for number in range(files):
            path = user.cwd / f"{number % FOLDERS}/{number // FOLDERS}"
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "w") as file:
                file.write("" if number else "read")
                file.truncate(FILE_BYTES)
    os.sync()

    def read_one(user):
        """Each command is new, so that nothing is remembered and the file is asked for."""
        script = f"exec <0/0 # {next(numbers)}"
        bed.run("rrun", *bed.tls(runner.port), "sh", "-c", script, user=user)

    large, empty = take_turns(bed.rounds(200), *(timed(read_one, user) for user in users))
    arrived = {path.name[:64] for path in (runner.state / "objects").iterdir()}
    assert len(arrived) == 1, "more than that one file travelled"
    yield beside(f"One file read among {count:,} ({count * FILE_BYTES / 1e9:.0f} GB, sparse)",
                 large, "with that file alone", empty, 1.2)


ROWS = [workspace]
