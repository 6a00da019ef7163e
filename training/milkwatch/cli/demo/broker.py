"""An MQTT broker inside this process, so that the demo needs none installed."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Thread

from amqtt.broker import Broker

HOST = "127.0.0.1"
CONFIG = {
    # With an external listener the socket is ours, so the system can pick its port.
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


@contextmanager
def embedded_broker() -> Iterator[str]:
    """The URL of a broker on a free loopback port. It speaks MQTT 3.1.1 only."""
    for name in ("amqtt", "transitions"):  # they log each ordinary disconnection as a warning
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        broker, server = runner.run(_start())
        loop = runner.get_loop()
        thread = Thread(target=loop.run_forever, name="broker", daemon=True)
        thread.start()
        try:
            yield f"mqtt://{HOST}:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
            runner.run(broker.shutdown())


async def _start() -> tuple[Broker, asyncio.Server]:
    broker = Broker(dict(CONFIG))
    await broker.start()
    server = await asyncio.start_server(partial(broker.stream_connected, listener_name="default"), HOST, 0)
    return broker, server
