"""Nothing acknowledges QoS 0, so the node subscribes to its own messages, and counts those that come back."""

import math
import time
from typing import NamedTuple

ECHO_SECONDS = 5.0  # from the previous echo, so that a long queue on a slow network is no loss


class Expected(NamedTuple):
    number: int
    topic: str


class Echoes:
    """The echoes of one session. The first `returned` of its `sent` messages have all come back.

    `missing` is the topic of the first that did not. From then on, `returned` stays as it is.
    """

    def __init__(self) -> None:
        self.sent = self.returned = 0
        self.missing: str | None = None
        self._expected: dict[bytes, Expected] = {}  # by payload, which its `seq` and time make unique
        self._deadline = math.inf  # of the oldest

    @property
    def waiting(self) -> int:
        """How many may still come back."""
        return len(self._expected)

    def expect(self, topic: str, payload: bytes) -> None:
        self.sent += 1
        if self.missing:
            return
        if not self._expected:
            self._deadline = time.monotonic() + ECHO_SECONDS
        self._expected[payload] = Expected(self.sent, topic)

    def receive(self, payload: bytes) -> None:
        echo = self._expected.pop(payload, None)
        if echo and echo.number == self.returned + 1:
            oldest = self._oldest()
            self.returned = oldest.number - 1 if oldest else self.sent
            self._deadline = time.monotonic() + ECHO_SECONDS

    def expire(self) -> None:
        """Give up if the oldest is overdue."""
        if (oldest := self._oldest()) and time.monotonic() > self._deadline:
            self.missing = oldest.topic
            self._expected.clear()

    def _oldest(self) -> Expected | None:
        return next(iter(self._expected.values()), None)
