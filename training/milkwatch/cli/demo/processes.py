"""The demo's own MQTT broker, inside this process, and the real daemon, as a child process in a temporary folder."""

import asyncio
import logging
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import monotonic

from amqtt.broker import Broker

from milkwatch.cli.instrument import Client

HOST = "127.0.0.1"
BROKER_CONFIG = {
    # With an external listener the socket is ours, so the system can pick its port.
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}
NAME = "demo"
PATIENCE = 60.0
DAEMON_CONFIG = """\
state_dir = "state"
node = "{name}"

[mqtt]
url = "{url}"
protocol = "3.1.1"

[metrics]
listen = "127.0.0.1:0"

[[instruments]]
name = "{name}"
model = "model.onnx"
smoothing_seconds = 1
{settings}
"""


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
    broker = Broker(dict(BROKER_CONFIG))
    await broker.start()
    server = await asyncio.start_server(partial(broker.stream_connected, listener_name="default"), HOST, 0)
    return broker, server


class DaemonError(RuntimeError):
    """The daemon ended or fell silent. The message holds its log."""


@dataclass(frozen=True)
class Daemon:
    """The daemon's process, and the file with its log."""

    process: subprocess.Popen[bytes]
    log: Path

    def page(self) -> str:
        """The status page's address. The daemon logs it before it connects."""
        return str(re.findall(r"status page at (\S+)", self.log.read_text("utf-8", "replace"))[0])

    def next_message(self, client: Client, topic: str) -> bytes:
        """The next message that the daemon publishes on a topic to which the client has subscribed."""
        deadline = monotonic() + PATIENCE
        while self.process.poll() is None and monotonic() < deadline:
            if client.inboxes[topic]:
                return client.inboxes[topic].popleft()
            client.receive(0.1)
        status = self.process.returncode
        fate = f"was silent for {PATIENCE:g} s" if status is None else f"ended with status {status}"
        raise DaemonError(f"the daemon {fate}. Its log:\n{self.log.read_text('utf-8', 'replace')}")


@contextmanager
def running_daemon(model: bytes, url: str, settings: str) -> Iterator[Daemon]:
    """Run the daemon on this model. `settings` are more lines for the instrument's table in the config."""
    with TemporaryDirectory(prefix="milkwatch-demo-") as name:
        config, log = Path(name, "edge.toml"), Path(name, "edge.log")
        Path(name, "model.onnx").write_bytes(model)
        config.write_text(DAEMON_CONFIG.format(name=NAME, url=url, settings=settings), "utf-8")
        command = [sys.executable, "-m", "milkwatch_edge", "run", str(config)]
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
        ):
            try:
                yield Daemon(process, log)
            finally:
                try:
                    process.terminate()
                    process.wait(PATIENCE)
                finally:
                    process.kill()
