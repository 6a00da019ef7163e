"""Carries the outbox to the broker, oldest first, with no more in flight than the broker allows."""

import logging
import math
import time

from milkwatch_edge.mqtt.connection import Answer, Connection
from milkwatch_edge.outputs.metrics import Metrics
from milkwatch_edge.store.store import Letter, Store

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
HEADER_BYTES = 10  # the most that a PUBLISH packet adds to its topic and payload
KEPT_FOR_STATUS = 2  # places in the broker's window


class Courier:
    """Serves one connection. A refused letter stays in the store, and holds up its own topic only.

    It is tried again alone, or those behind it could pass it as the broker relents.
    """

    def __init__(self, store: Store, connection: Connection, metrics: Metrics) -> None:
        self._store, self._connection, self._metrics = store, connection, metrics
        self._in_flight: dict[int, Letter] = {}
        self._after = 0
        self._refused: dict[str, Letter] = {}  # the oldest of each topic, the longest untried first
        self._reopened = False
        self._retry_at = math.inf

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    def send(self) -> None:
        window = max(1, self._connection.window - KEPT_FOR_STATUS)
        if self._reopened or time.monotonic() >= self._retry_at:
            if self._in_flight:  # their answers come first, or a second pass would send them twice
                return
            if self._reopened:
                self._after, self._reopened = 0, False
            else:
                self._retry(list(self._refused)[:window])
        while self._after < self._store.last and (room := window - len(self._in_flight)):
            letters = self._store.letters(self._after, room, self._refused)
            self._after = letters[-1].number if len(letters) == room else self._store.last
            for letter in letters:
                self._publish(letter)

    def answered(self, answer: Answer) -> int:
        """Gives the number of the letter that was answered."""
        letter = self._in_flight.pop(answer.mid)
        if answer.refusal:
            self._report(letter, answer.refusal)
            self._refused.setdefault(letter.topic, letter)
            self._retry_at = min(self._retry_at, time.monotonic() + RETRY_SECONDS)
        else:
            self._store.mark_delivered(letter)
            if self._refused.get(letter.topic) is letter:
                del self._refused[letter.topic]
                self._reopened = True
        return letter.number

    def _retry(self, topics: list[str]) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS if topics else math.inf
        for topic in topics:
            self._refused[topic] = self._refused.pop(topic)
            self._publish(self._refused[topic])

    def _publish(self, letter: Letter) -> None:
        if len(letter.topic.encode()) + len(letter.payload) + HEADER_BYTES > self._connection.largest_packet:
            self._report(letter, "it is over the broker's packet size limit")  # it would hang up
        else:
            self._in_flight[self._connection.publish(letter.topic, letter.payload)] = letter

    def _report(self, letter: Letter, reason: str) -> None:
        log.error("the broker does not take a result on %r: %s; it stays in the outbox", letter.topic, reason)
        self._metrics.refused_publishes.inc()
