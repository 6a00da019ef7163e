"""The real daemon, as a child process with a config and a store in a temporary folder."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from time import monotonic

NAME = "demo"
PATIENCE = 60.0
CONFIG = """\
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


class DaemonError(RuntimeError):
    """The daemon ended or fell silent. The message holds its log."""


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    log: Path

    def page(self) -> str:
        """The status page's address. The daemon logs it before it connects."""
        return str(re.findall(r"status page at (\S+)", self.log.read_text("utf-8", "replace"))[0])

    def answer(self, inbox: SimpleQueue[bytes]) -> bytes:
        """The next message that it publishes to `inbox`."""
        deadline = monotonic() + PATIENCE
        while self.process.poll() is None and monotonic() < deadline:
            try:
                return inbox.get(timeout=0.1)
            except Empty:
                continue
        status = self.process.returncode
        fate = f"was silent for {PATIENCE:g} s" if status is None else f"ended with status {status}"
        raise DaemonError(f"the daemon {fate}. Its log:\n{self.log.read_text('utf-8', 'replace')}")


@contextmanager
def running_daemon(model: bytes, url: str, settings: str) -> Iterator[Daemon]:
    """`settings` are more lines for the instrument's table in the config."""
    with TemporaryDirectory(prefix="milkwatch-demo-") as name:
        config, log = Path(name, "edge.toml"), Path(name, "edge.log")
        Path(name, "model.onnx").write_bytes(model)
        config.write_text(CONFIG.format(name=NAME, url=url, settings=settings), "utf-8")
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
