"""A controller whose every message is the scenario's, so that the order of events is certain."""
import itertools

import client
import files_pb2
import job_pb2
import lab_pb2
import rrun_pb2
from harness.processes import PATIENCE_S


class Job:
    """Unless it is given a script, it runs until finish() ends its input."""

    def __init__(self, puppet, number):
        self.puppet, self.number, self.name = puppet, number, None
        self.state, self.devices, self.exit, self.output = "SENT", [], None, b""

    def until(self, *states):
        while self.state not in states:
            assert not self.exit, f"it ended with {self.exit}, and never was {states}"
            self.puppet.take_frame()
        return self

    def ending(self):
        """Waits for the Exit, and gives its outcome's name."""
        self.until("OVER")
        return job_pb2.Exit.Outcome.Name(self.exit.outcome)

    def finish(self):
        self.until("RUNNING").puppet.send(rrun_pb2.STDIN, self.number, b"")
        assert (self.ending(), self.exit.wait_status) == ("ENDED", 0)
        return self


class Puppet(client.Connection):
    def __init__(self, agent, identity):
        super().__init__(agent.address, agent.port, identity, PATIENCE_S)
        self.availability = self.hello.availability
        self.jobs, self.numbers, self.reply = {}, itertools.count(1), None
        self.send(rrun_pb2.TREE, 1, files_pb2.Tree())

    def take_frame(self):
        kind, number, content = self.receive()
        job = self.jobs.get(number)
        if kind == rrun_pb2.PROGRESS:
            job.state = job_pb2.Progress.State.Name(content.state)
            job.name = content.job or job.name
            job.devices = [each.decode() for each in content.devices]
        elif kind == rrun_pb2.STDOUT:
            job.output += content
        elif kind == rrun_pb2.EXIT:
            job.state, job.exit = "OVER", content
        elif kind == rrun_pb2.AVAILABILITY:
            self.availability = content
        elif kind == rrun_pb2.HELLO:
            self.hello = content
        elif kind == rrun_pb2.LAB_REPLY:
            self.reply = content

    def start(self, name="job", script=None, on=(), exclusive=False, timeout_ms=0, **fields):
        job = Job(self, next(self.numbers))
        self.jobs[job.number] = job
        if on or exclusive:
            fields["placement"] = job_pb2.Placement(
                gpus=min(len(self.hello.devices), 1), exclusive=exclusive,
                devices=[each.encode() for each in on])
        self.send(rrun_pb2.START, job.number, job_pb2.Start(
            tree=1, program=b"/bin/sh", arguments=[b"sh", b"-c", (script or "cat").encode()],
            cwd=b"/", name=name.encode(), has_input=True,
            limits=job_pb2.Limits(timeout_ms=timeout_ms), **fields))
        return job

    def request(self, action, **fields):
        self.reply = None
        self.send(rrun_pb2.LAB_REQUEST, 1, lab_pb2.LabRequest(action=action, **fields))
        while not self.reply:
            self.take_frame()
        return self.reply

    @property
    def outages(self):
        return [outage.text.decode() for outage in self.availability.outages]

    def until_outages(self, count):
        """Waits for the agent to say, unasked, that there are this many."""
        while len(self.outages) != count:
            self.take_frame()
        return self.outages
