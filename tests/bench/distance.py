"""Puts a server some way off. Usage: distance.py PORT ROUND_TRIP_SECONDS; prints its own port."""

import asyncio
import contextlib
import sys

PORT, ROUND_TRIP = int(sys.argv[1]), float(sys.argv[2])


async def carry(reader, writer):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            loop.call_later(ROUND_TRIP / 2, writer.write, data)
    loop.call_later(ROUND_TRIP, writer.close)


async def connect(near_reader, near_writer):
    # TCP's handshake.
    await asyncio.sleep(ROUND_TRIP)
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", PORT)
    await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))


async def main():
    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
