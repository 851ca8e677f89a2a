"""relay.py PORT ROUND_TRIP_MS MBIT [COUNTS]: a slow link to a port on loopback.

It prints its own port. When a connection ends, the file COUNTS gets how many bytes have gone out.
It stands in for netem, which many kernels lack. It delays and paces data, but not TCP's handshake.
"""
import asyncio
import contextlib
import sys
from pathlib import Path

CHUNK_BYTES, QUEUE_CHUNKS = 65536, 64


class Direction:
    """One way of the link, which all connections share."""

    def __init__(self, delay_s, bytes_per_s):
        self.delay_s, self.bytes_per_s, self.free_at = delay_s, bytes_per_s, 0
        self.byte_count = 0

    async def take_in(self, reader, queue):
        now = asyncio.get_running_loop().time
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(CHUNK_BYTES):
                self.byte_count += len(data)
                self.free_at = max(self.free_at, now()) + len(data) / self.bytes_per_s
                await queue.put((self.free_at + self.delay_s, data))
        await queue.put(None)

    async def carry(self, reader, writer):
        queue, now = asyncio.Queue(QUEUE_CHUNKS), asyncio.get_running_loop().time
        intake = asyncio.create_task(self.take_in(reader, queue))
        with contextlib.suppress(OSError):
            while item := await queue.get():
                await asyncio.sleep(item[0] - now())
                writer.write(item[1])
                await writer.drain()
            writer.write_eof()
        intake.cancel()


async def main(port, round_trip_ms, mbit, counts):
    out, back = (Direction(round_trip_ms / 2000, mbit * 1e6 / 8) for _ in range(2))

    async def serve(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(out.carry(near_reader, far_writer),
                             back.carry(far_reader, near_writer))
        near_writer.close()
        far_writer.close()
        for path in counts:
            Path(path).write_text(str(out.byte_count))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:4]), sys.argv[4:]))
