"""A TCP proxy in front of Redis, which adds latency and limits the bandwidth."""

import asyncio
import contextlib
import sys
import types


def slow_link_to(engine, round_trip, bytes_per_second):
    """Starts the proxy. Pass the result to Fleet.join(via=...). `round_trip` is in seconds."""
    relay = engine.host.spawn(sys.executable, __file__, engine.port, round_trip, bytes_per_second)
    return types.SimpleNamespace(settings=[f"fleet.url=redis://127.0.0.1:{relay.read_line()}"])


async def relay(port, round_trip, bytes_per_second):
    loop, free_at = asyncio.get_running_loop(), {"up": 0, "down": 0}

    async def carry(reader, writer, direction):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                start = max(free_at[direction], loop.time())
                free_at[direction] = start + len(data) / bytes_per_second
                loop.call_at(free_at[direction] + round_trip / 2, writer.write, data)
                # Read no more until the link is nearly free, so that connections share it.
                await asyncio.sleep(free_at[direction] - loop.time() - 0.002)
        loop.call_at(max(free_at[direction], loop.time()) + round_trip, writer.close)

    async def connect(near_reader, near_writer):
        # The time of TCP's handshake.
        await asyncio.sleep(round_trip)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        await asyncio.gather(
            carry(near_reader, far_writer, "up"), carry(far_reader, near_writer, "down")
        )

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay(*map(float, sys.argv[1:])))
