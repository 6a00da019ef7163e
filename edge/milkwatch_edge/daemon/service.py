"""What systemd expects of a service: notifications (sd_notify(3)) and log levels (sd-daemon(3))."""

import logging
import math
import os
import socket
import time

log = logging.getLogger(__name__)

PRIORITIES = {logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
REPEAT_AFTER = 300.0


def notify(message: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                address = "\0" + address[1:] if address.startswith("@") else address
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)
        except OSError as error:
            log.warning("cannot notify systemd: %s", error)


class Watchdog:
    """systemd's watchdog. The loop itself feeds it, so that a loop that hangs is restarted."""

    def __init__(self) -> None:
        self._interval = float(os.environ.get("WATCHDOG_USEC") or math.inf) / 1e6 / 4
        self._fed = -math.inf

    def feed(self) -> None:
        if self._interval < math.inf and (now := time.monotonic()) - self._fed >= self._interval:
            self._fed = now
            notify("WATCHDOG=1")


class _NoRepeats(logging.Filter):
    """Lets each warning or error through once in five minutes: a lasting fault must not fill the journal.

    The end of a fault is logged as information, by the same logger. After that, the same warning is news again.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[str, dict[str, float]] = {}  # by logger: when each text was let through

    def filter(self, record: logging.LogRecord) -> bool:
        before = self._seen.pop(record.name, {})
        if record.levelno < logging.WARNING:
            return True
        now = time.monotonic()
        text = record.getMessage()
        seen = self._seen[record.name] = {old: at for old, at in before.items() if now - at < REPEAT_AFTER}
        if text in seen:
            return False
        seen[text] = now
        return True


class _Journal(logging.Formatter):
    """The format for systemd's journal, which adds the time itself, and reads the level from a prefix on each line."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{PRIORITIES.get(record.levelno, 3)}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


def start_logging() -> None:
    """Log to standard error."""
    handler = logging.StreamHandler()
    stream = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_Journal())
    handler.addFilter(_NoRepeats())
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
