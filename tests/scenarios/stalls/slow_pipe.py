"""slow_pipe.py BYTES_PER_S FILE: copies stdin to stdout no faster than that, and counts in FILE."""
import os
import sys
import time

rate, total, count = int(sys.argv[1]), 0, os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT)
while data := os.read(0, 65536):
    total += len(data)
    os.pwrite(count, b"%d" % total, 0)
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    time.sleep(len(data) / rate)
