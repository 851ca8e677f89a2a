#!/usr/bin/python3
"""A small client of rrun-agent, as a lab's own scheduler might have one.

    protoc --proto_path=proto --python_out=/tmp/pb proto/*.proto
    PYTHONPATH=/tmp/pb client.py HOST:PORT IDENTITY status
    PYTHONPATH=/tmp/pb client.py HOST:PORT IDENTITY run PROGRAM [ARG...]

'run' sends one file, which must be a script or need only the runner's libraries.
docs/protocol.md describes the frames.
"""
import hashlib
import os
import socket
import ssl
import struct
import sys

import files_pb2
import job_pb2
import lab_pb2
import rrun_pb2

BANNER = b"\nrrun-agent speaks\n"
HEADER = struct.Struct("!III")  # type and size, session, id
PROTOCOL = 1
DATA_MAX_BYTES = 64 * 1024
WINDOW_BYTES = 2 * 1024 * 1024

MESSAGES = {
    rrun_pb2.HELLO: rrun_pb2.Hello,
    rrun_pb2.GOODBYE: rrun_pb2.Goodbye,
    rrun_pb2.CREDIT: rrun_pb2.Credit,
    rrun_pb2.NEED: files_pb2.Need,
    rrun_pb2.PROGRESS: job_pb2.Progress,
    rrun_pb2.EXIT: job_pb2.Exit,
    rrun_pb2.AVAILABILITY: lab_pb2.Availability,
    rrun_pb2.LAB_REPLY: lab_pb2.LabReply,
}


class Connection:
    def __init__(self, host, port, identity, timeout=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(identity)
        context.load_cert_chain(identity)
        plain = socket.create_connection((host, port), timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = context.wrap_socket(plain, server_hostname=host)
        self.reader = self.socket.makefile("rb")
        if self._read(len(BANNER)) != BANNER:
            raise ConnectionError("this is not rrun-agent")
        _, _, self.hello = self.receive()
        if self.hello.oldest_protocol > PROTOCOL:
            raise ConnectionError("the agent is too new")
        self.send(rrun_pb2.GREETING, 0, rrun_pb2.Greeting(protocol=PROTOCOL, silence_ms=120000))

    def close(self):
        self.reader.close()
        self.socket.close()

    def _read(self, size):
        data = self.reader.read(size)
        if len(data) < size:
            raise ConnectionError("the agent hung up")
        return data

    def send(self, kind, number, content):
        """The content is a message, or the bytes of a stream."""
        data = content if isinstance(content, bytes) else content.SerializeToString()
        self.socket.sendall(HEADER.pack(kind << 24 | len(data), 0, number) + data)

    def receive(self):
        """The next frame's type, id and content. Pings are answered on the way."""
        while True:
            first, _, number = HEADER.unpack(self._read(HEADER.size))
            kind, data = first >> 24, self._read(first & 0xFFFFFF)
            content = MESSAGES[kind].FromString(data) if kind in MESSAGES else data
            if kind == rrun_pb2.GOODBYE:
                raise ConnectionError(content.reason.decode(errors="replace"))
            if kind != rrun_pb2.PING:
                return kind, number, content
            self.send(rrun_pb2.PONG, 0, rrun_pb2.Pong())


def status(connection):
    connection.send(rrun_pb2.LAB_REQUEST, 1, lab_pb2.LabRequest(action=lab_pb2.LabRequest.STATUS))
    kind = None
    while kind != rrun_pb2.LAB_REPLY:
        kind, _, reply = connection.receive()
    print(f"{reply.slots_used} of {reply.slots} slots in use")
    for each in reply.devices:
        print(f"{each.device.id.decode()}: {each.shares_used} of {each.device.shares} shares")
    for outage in reply.outages:
        print(outage.text.decode())
    return 0


class Upload:
    """A CONTENT stream, which may be ahead of the agent's credit by one window."""

    def __init__(self, connection, number, data):
        self.connection, self.number, self.rest = connection, number, memoryview(data)
        self.credit, self.ended = 0, False
        self.add_credit(WINDOW_BYTES)

    def add_credit(self, size):
        self.credit += size
        while not self.ended and (self.credit or not self.rest):
            chunk = bytes(self.rest[:min(self.credit, DATA_MAX_BYTES)])
            self.connection.send(rrun_pb2.CONTENT, self.number, chunk)
            self.rest, self.credit = self.rest[len(chunk):], self.credit - len(chunk)
            self.ended = not chunk


def exit_code(ending):
    if ending.outcome != job_pb2.Exit.ENDED:
        outcome = job_pb2.Exit.Outcome.Name(ending.outcome)
        print(f"{outcome}: {ending.reason.decode(errors='replace')}", file=sys.stderr)
        return 125
    code = os.waitstatus_to_exitcode(ending.wait_status)
    return code if code >= 0 else 128 - code


def run(connection, program, *arguments):
    with open(program, "rb") as file:
        data = file.read()
    path = b"/job/" + os.fsencode(os.path.basename(program))
    digest = hashlib.sha256(data).digest()
    connection.send(rrun_pb2.TREE, 1, files_pb2.Tree(entries=[
        files_pb2.Entry(path=b"/job", kind=files_pb2.Entry.FOLDER, mode=0o755),
        files_pb2.Entry(path=path, mode=0o755, size=len(data), digest=digest),
    ]))
    connection.send(rrun_pb2.START, 1, job_pb2.Start(
        tree=1, program=path, arguments=[path, *map(os.fsencode, arguments)], cwd=b"/job"))

    outputs, uploads = {rrun_pb2.STDOUT: sys.stdout.buffer, rrun_pb2.STDERR: sys.stderr.buffer}, {}
    while True:
        kind, number, content = connection.receive()
        if kind == rrun_pb2.NEED:
            uploads[number] = Upload(connection, number, data)
        elif kind == rrun_pb2.CREDIT and content.stream == rrun_pb2.CONTENT:
            uploads[number].add_credit(content.bytes)
        elif kind in outputs and content:
            outputs[kind].write(content)
            outputs[kind].flush()
            credit = rrun_pb2.Credit(stream=kind, bytes=len(content))
            connection.send(rrun_pb2.CREDIT, number, credit)
        elif kind == rrun_pb2.EXIT:
            return exit_code(content)


def main(words):
    if words[2:] != ["status"] and (len(words) < 4 or words[2] != "run"):
        print(__doc__, file=sys.stderr)
        return 2
    host, _, port = words[0].rpartition(":")
    try:
        connection = Connection(host.strip("[]"), int(port), words[1])
        return run(connection, *words[3:]) if words[2] == "run" else status(connection)
    except (OSError, ValueError) as error:
        print(f"client: {error}", file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
