"""rogue_agent.py MODULES PLAN REPORT: an agent on stdin and stdout that asks for what it must not.

PLAN is JSON: paths to "read", and entries to "write". REPORT gets every answer that came.
"""
import json
import os
import struct
import sys

sys.path.insert(0, sys.argv[1])
import files_pb2  # noqa: E402
import job_pb2  # noqa: E402
import rrun_pb2  # noqa: E402


def send(kind, frame_id, payload=b""):
    payload = payload if isinstance(payload, bytes) else payload.SerializeToString()
    sys.stdout.buffer.write(struct.pack(">III", kind << 24 | len(payload), 0, frame_id) + payload)
    sys.stdout.buffer.flush()


def receive(wanted):
    while header := sys.stdin.buffer.read(12):
        word, _, frame_id = struct.unpack(">III", header)
        payload = sys.stdin.buffer.read(word & 0xffffff)
        if word >> 24 == wanted:
            return frame_id, payload
    sys.exit()


def probe(tree, path):
    """Asks about a path in every way. Gives the names that it learnt, and the bytes."""
    names = set()
    for want in files_pb2.Lookup.Want.values():
        send(rrun_pb2.LOOKUP, 1, files_pb2.Lookup(tree=tree, path=path, want=want, few=99))
        listing = files_pb2.Listing.FromString(receive(rrun_pb2.LISTING)[1])
        names |= {child.path.decode() for child in listing.children
                  if child.kind != files_pb2.Entry.GONE}
    for want in files_pb2.Lookup.Want.values():
        send(rrun_pb2.LOOKUP, 1, files_pb2.Lookup(tree=tree, path=b"/", want=want, also=[path],
                                                  also_children=1))
        while True:
            listing = files_pb2.Listing.FromString(receive(rrun_pb2.LISTING)[1])
            if listing.folder == path or want == files_pb2.Lookup.DIGEST:
                names |= {child.path.decode() for child in listing.children
                          if child.kind != files_pb2.Entry.GONE}
            if not listing.more:
                break
    send(rrun_pb2.NEED, 2, files_pb2.Need(tree=tree, path=path, size=4096))
    content = b"".join(iter(lambda: receive(rrun_pb2.CONTENT)[1], b""))
    return {"names": sorted(names), "content": content.decode()}


def record(path, kind, text=""):
    is_file = kind == "FILE"
    entry = files_pb2.Entry(path=path.encode(), kind=kind, mode=0o4777, size=len(text) * is_file,
                            target=b"" if is_file else text.encode())
    if os.path.lexists(path) and not os.path.isdir(path):
        info = os.lstat(path)
        entry.before.size, entry.before.mtime_ns = info.st_size, info.st_mtime_ns
    header = entry.SerializeToString()
    return struct.pack(">I", len(header)) + header + text.encode() * is_file


def main():
    with open(sys.argv[2]) as source:
        plan = json.load(source)
    sys.stdout.buffer.write(b"\nrrun-agent speaks\n")
    send(rrun_pb2.HELLO, 0, rrun_pb2.Hello(
        protocol=1, oldest_protocol=1, slots=1, abilities=[b"run"],
        architecture=plan["arch"].encode(), files=files_pb2.FileService()))
    job, payload = receive(rrun_pb2.START)
    start = job_pb2.Start.FromString(payload)
    tree = start.tree
    send(rrun_pb2.PROGRESS, job, job_pb2.Progress(state="RUNNING", job=b"0123456789ab"))
    with open(sys.argv[3], "w") as report:
        json.dump({"needs": [need.decode() for need in start.needs],
                   **{path: probe(tree, path.encode()) for path in plan["read"]}}, report)
    if stream := b"".join(record(*entry) for entry in plan["write"]):
        send(rrun_pb2.WRITTEN, job, stream[:len(stream) - plan["cut"]])
        send(rrun_pb2.WRITTEN, job)
    send(rrun_pb2.EXIT, job, job_pb2.Exit(outcome="ENDED",
                                          files=files_pb2.FileReport(wrote=bool(stream))))
    receive(None)


main()
