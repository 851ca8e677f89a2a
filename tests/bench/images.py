"""Rows about --image."""
import os
import shlex
import shutil

from image_tools import make_root

from .table import beside, take_turns, timed

FILE_BYTES = 1_000_000


def unreadable(folder, names):
    return [name for name in names if not os.lstat(os.path.join(folder, name)).st_mode & 0o004]


def make_image(bed, size_bytes):
    """An OCI layout: a shell, /etc, and more of this machine's own files up to that size."""
    root = make_root(bed.folder / "root")
    shutil.copytree("/etc", root / "etc", symlinks=True, ignore=unreadable)
    size = 0
    for folder, _, names in os.walk("/usr"):
        for name in names:
            path = os.path.join(folder, name)
            if size < size_bytes and not os.path.islink(path) and os.access(path, os.R_OK):
                copy = root / "opt" / path[1:]
                copy.parent.mkdir(parents=True, exist_ok=True)
                size += os.path.getsize(shutil.copyfile(path, copy))
    for number in range((size_bytes - size) // FILE_BYTES):
        (root / f"filler-{number}").write_bytes(os.urandom(FILE_BYTES))
    bed.run("tar", "-cf", "layer.tar", "-C", root, ".")
    shutil.rmtree(root)
    bed.run("skopeo", "copy", "-q", "tarball:layer.tar", "oci:image:latest")
    (bed.folder / "layer.tar").unlink()
    return sum(path.stat().st_size for path in bed.folder.glob("image/blobs/*/*"))


def image_cold(bed):
    """the first verdict from a 2 GB image at 100 Mbit/s, beside copying it to the runner"""
    size_bytes = bed.scaled(2_000_000_000)
    packed_bytes = make_image(bed, size_bytes)

    def first_verdict(user):
        runner = bed.agent()
        link = bed.tls(bed.relay(runner.port, mbit=100))
        os.sync()
        seconds = timed(bed.run, "rrun", *link, "--image", "image", bed.trivial, user=user)()
        runner.stop()
        return seconds

    def new_to_both():
        user = bed.new_user()
        seconds = first_verdict(user)
        user.remove_home()
        return seconds

    ssh = shlex.join(map(str, bed.ssh(bed.relay(bed.sshd.port, mbit=100))))
    copy = timed(bed.run, "rsync", "-a", "-e", ssh, "image/", f"runner:{bed.runner_folder()}")
    first_verdict(bed.user)
    unpacked, packed = take_turns(bed.rounds(3), lambda: first_verdict(bed.user), new_to_both,
                                  warm_up=False)
    [peer] = take_turns(1, copy, warm_up=False)
    peer_name = f"rsync -a of its {packed_bytes / 1e6:,.0f} MB of gzip"
    yield beside(f"First verdict from a {size_bytes / 1e6:,.0f} MB image, cold runner, 100 Mbit/s",
                 unpacked, peer_name, peer, 0.1)
    yield beside("The same, if the controller has yet to unpack it", packed, peer_name, peer, 0.1)


def image_warm(bed):
    """a trivial test in an image that the runner has seen, beside the same without one"""
    make_image(bed, 0)
    runner, count = bed.tls(bed.agent().port), bed.scaled(1000)
    (bed.folder / "tests.txt").write_text(f"{bed.trivial}\n")
    for work, rounds, before, after in (
            ("One trivial program", 200, [], [bed.trivial]),
            (f"{count:,} trivial tests", 7, ["test"], ["--repeat", count, "tests.txt"])):
        bare, in_image, in_callers = take_turns(bed.rounds(rounds), *(
            timed(bed.run, "rrun", *before, *runner, "--image", image, *after)
            for image in ("runner", "image", "caller")))
        yield beside(f"{work}, warm, in an image", in_image, "without one", bare, 1.2)
        yield beside("The same, with --image caller", in_callers, "without one", bare, 1.2)


ROWS = [image_cold, image_warm]
