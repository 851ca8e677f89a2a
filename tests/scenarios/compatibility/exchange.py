"""Records an exchange between rrun and an agent, and plays either side of one again.

A recording has one frame a line: '>' for the controller's or '<' for the agent's, then the type,
the id and the payload in hex. To record a new protocol version, in a folder that holds ./greet:

    host="exec:python3 exchange.py record FILE rrun-agent stdio --state EMPTY_FOLDER"
    echo world | rrun --keep 0 -H "$host" --pin ZE_DEBUG=6 ./greet >out 2>errors
"""
import collections
import io
import os
import select
import struct
import subprocess
import sys

BANNER = b"\nrrun-agent speaks\n"
HEADER = struct.Struct("!III")
HELLO, GREETING, TREE, NEED, LOOKUP, LISTING = 1, 2, 16, 18, 19, 20
START, PROGRESS, EXIT, VERDICT, OFFER = 32, 33, 36, 51, 66
STDIN, STDOUT, STDERR, CONTENT, WRITTEN = 128, 129, 130, 131, 132
REQUEST_OF = {CONTENT: NEED, OFFER: NEED, LISTING: LOOKUP}
# A side's other frames are its own business, and a later version may send more or fewer.
AWAITED = {HELLO, GREETING, NEED, START, PROGRESS, EXIT}

Frame = collections.namedtuple("Frame", "side kind id payload")


def _read(fd, size):
    data = b""
    while len(data) < size:
        if not select.select([fd], [], [], 60)[0] or not (more := os.read(fd, size - len(data))):
            raise EOFError
        data += more
    return data


def receive(fd, side):
    first, _, number = HEADER.unpack(_read(fd, HEADER.size))
    return Frame(side, first >> 24, number, _read(fd, first & 0xFFFFFF))


def send(fd, frame):
    os.write(fd, HEADER.pack(frame.kind << 24 | len(frame.payload), 0, frame.id) + frame.payload)


def load(path):
    with open(path) as lines:
        return [Frame(side, int(kind), int(number), bytes.fromhex("".join(payload)))
                for side, kind, number, *payload in map(str.split, lines)]


def play(frames, side, read_fd, write_fd):
    """Sends one side's frames, each once the other side is as far as it was. Gives what came."""
    came, ids = [], {}
    if side == "<":
        os.write(write_fd, BANNER)
    else:
        assert _read(read_fd, len(BANNER)) == BANNER
    for frame in frames:
        asker = NEED if frame.kind == CONTENT else START if frame.kind >= START else None
        if frame.side == side:
            send(write_fd, frame._replace(id=ids.get(asker, frame.id)))
        elif frame.kind in AWAITED:
            came.append(receive(read_fd, frame.side))
            while came[-1].kind != frame.kind:
                came.append(receive(read_fd, frame.side))
            ids[frame.kind] = came[-1].id
    return came


def fields(message):
    """The values of a protobuf message's fields, in a list for each number."""
    data, values = io.BytesIO(message), collections.defaultdict(list)

    def varint():
        [byte] = data.read(1)
        return byte if byte < 128 else byte - 128 | varint() << 7

    while data.tell() < len(message):
        number, wire_type = divmod(varint(), 8)
        values[number].append(data.read(varint()) if wire_type == 2 else varint())
    return values


def _question(request):
    """What decides a request's answer. A name's answer lists its whole folder."""
    values = fields(request.payload)
    if request.kind == NEED:
        return NEED, *values[2], *values[3], *values[66]  # entry, path, answers_offer
    [path] = values[2]
    return LOOKUP, path if any(values[3]) else os.path.dirname(path), *values[3]  # want


def serve(frames, read_fd, write_fd):
    """Starts a recorded job, and answers the agent's requests in any order. Gives what came."""
    assert _read(read_fd, len(BANNER)) == BANNER
    came, answers, open_answers = [receive(read_fd, "<")], {}, {}
    for frame in frames:
        if frame.kind in (NEED, LOOKUP):
            open_answers[frame.kind, frame.id] = answers[_question(frame)] = []
        elif frame.kind in REQUEST_OF:
            open_answers[REQUEST_OF[frame.kind], frame.id].append(frame)
        elif frame.kind in (GREETING, TREE, START):
            send(write_fd, frame)
    while came[-1].kind != EXIT:
        came.append(receive(read_fd, "<"))
        if came[-1].kind in (NEED, LOOKUP):
            for frame in answers[_question(came[-1])]:
                send(write_fd, frame._replace(id=came[-1].id))
    return came


def stream(frames, kind):
    return b"".join(frame.payload for frame in frames if frame.kind == kind)


def record(path, command):
    agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    routes = {0: (">", agent.stdin.fileno()), agent.stdout.fileno(): ("<", 1)}
    os.write(1, _read(agent.stdout.fileno(), len(BANNER)))
    with open(path, "w", buffering=1) as lines:
        while True:
            source = select.select(list(routes), [], [])[0][0]
            frame = receive(source, routes[source][0])
            print(frame.side, frame.kind, frame.id, frame.payload.hex(), file=lines)
            send(routes[source][1], frame)


def stand_in_for_the_agent(path):
    """As an agent whose cache has the files, since their places in a tree depend on the folder."""
    of_files = {*REQUEST_OF, *REQUEST_OF.values()}
    play([frame for frame in load(path) if frame.kind not in of_files], "<", 0, 1)
    while os.read(0, 65536):
        pass


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(sys.argv[2], sys.argv[3:])
    else:
        stand_in_for_the_agent(sys.argv[2])
