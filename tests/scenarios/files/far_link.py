"""far_link.py DELAY_MS REPORT COMMAND...: an agent on stdin and stdout, whose frames come late.

REPORT gets a line with the type of each frame that the agent sends.
"""
import queue
import subprocess
import sys
import threading
import time

BANNER = b"\nrrun-agent speaks\n"


def deliver(late):
    for due, data in iter(late.get, None):
        time.sleep(max(due - time.monotonic(), 0))
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def main(delay_ms, report_path, *command):
    late = queue.Queue()
    threading.Thread(target=deliver, args=[late]).start()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as agent, \
            open(report_path, "w", buffering=1) as report:
        late.put((0, agent.stdout.read(len(BANNER))))
        while header := agent.stdout.read(12):
            print(header[0], file=report)
            frame = header + agent.stdout.read(int.from_bytes(header[1:4], "big"))
            late.put((time.monotonic() + int(delay_ms) / 1000, frame))
    late.put(None)


main(*sys.argv[1:])
