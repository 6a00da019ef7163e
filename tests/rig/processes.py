"""Finding programs, starting and ending them, and waiting on conditions."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

PATIENCE = 30.0


def find_tool(name: str) -> str | None:
    """Debian puts mosquitto in /usr/sbin, which is not on every user's PATH."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until[T](condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.005)
    return value


class Process:
    """A program that can be started again, with the output of all its runs in one file."""

    def __init__(self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command = list(command)
        self.env = dict(env or {})
        self._log = log
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.pid

    @property
    def log(self) -> str:
        """What the latest run has written."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def launch(self) -> Self:
        """Start, without waiting for it to be ready."""
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | self.env)
        return self

    def wait_for_log(self, text: str, count: int = 1) -> None:
        assert self._child
        child = self._child
        try:
            wait_until(lambda: self.log.count(text) >= count or child.poll() is not None, repr(text))
        finally:
            assert self.log.count(text) >= count, f"no {text!r} in:\n{self.log}"

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile it gets no CPU time."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def wait(self) -> int:
        assert self._child
        return self._child.wait(PATIENCE)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """End it, if it was started, and give its exit status."""
        if self._child is None:
            return None
        self._child.send_signal(how)
        try:
            return self.wait()
        finally:
            self._child.kill()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)
