"""Puts the samples of tests/formats where rrun and an agent find them."""
import os
import shutil

from harness import SOURCE, read_events


def copy_sample(name, folder):
    """With new mtimes, or an agent would prune its records for their age."""
    return shutil.copytree(SOURCE / "tests/formats" / name, folder / "sample",
                           copy_function=shutil.copy)


def events(rrun, sample, *arguments, kind=None):
    return read_events(rrun(*arguments, "--home", sample / "home", "--json", "-").out, kind)


def restore_state(agent, sample):
    """Leaves the agent stopped."""
    agent.stop()
    shutil.rmtree(agent.state)
    shutil.copytree(sample / "runner", agent.state)
    for path in (agent.state, *agent.state.rglob("*")):
        os.chown(path, agent.uid, -1)
    # A cached file's name has its mode and its mtime, which git does not keep.
    for stamp in agent.state.glob("records/files/*.used"):
        _, mode, mtime = stamp.stem.split("-")
        os.chmod(stamp.with_suffix(""), int(mode, 8))
        os.utime(stamp.with_suffix(""), ns=(int(mtime, 16),) * 2)
    return agent
