"""The rows about files on demand."""
import itertools
import os
import shlex

from harness import write

from .table import beside, line, take_turns, timed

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


def ahead(bed):
    """2,000 small files on demand, at 30 ms"""
    count, folders, runners = bed.scaled(2000), bed.scaled(40), []
    for number in range(count):
        write(bed.folder / f"data/{number % folders}/{number}.txt", os.urandom(1000).hex())
    ssh_port = bed.relay(bed.sshd.port, round_trip_ms=30)

    def read_all(port):
        """A new user's rrun remembers nothing, and has no connection yet."""
        return timed(bed.run, "rrun", *bed.tls(port), "sh", "-c", "cat data/*/*",
                     user=bed.new_user())()

    def cold():
        runners.append(bed.relay(bed.agent().port, round_trip_ms=30))
        return read_all(runners[-1])

    def peer():
        return timed(bed.run, "rsync", "-a", "-e", shlex.join(map(str, bed.ssh(ssh_port))),
                     "data/", f"runner:{bed.runner_folder()}")()

    *figures, copied = take_turns(bed.rounds(3), cold, lambda: read_all(runners[-1]), peer,
                                  warm_up=False)
    works = (f"{count:,} small files in {folders} folders on demand at 30 ms, cold",
             "The same from a new home, on a warm runner")
    for work, ours, most_s in zip(works, figures, (6, 3)):
        yield line(work, ours, f"rsync -a of them all: {copied}",
                   f"{ours.median / copied.median:.2f}", f"≤ {most_s} s", ours.median <= most_s)


ROWS = [workspace, ahead]
