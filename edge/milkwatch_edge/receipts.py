"""Telling a redelivery from a new message that only looks the same.

A broker redelivers what it holds no acknowledgement for, with the DUP flag and the same packet identifier
(MQTT 5, sections 3.3.1.1 and 4.4). So a message is a redelivery only if it has that flag, and its packet
identifier and content are those of a stored message whose acknowledgement may not have arrived.
What the instrument calls the reading plays no part.
"""

import zlib
from collections import deque
from collections.abc import Iterable

from milkwatch_edge.connection import Message


class Receipts:
    def __init__(self, stored: Iterable[tuple[int, int]] = ()) -> None:
        self._earlier = dict(stored)  # packet identifier -> checksum, from earlier connections
        self._current: deque[tuple[int, int, int]] = deque()  # proof, packet identifier, checksum

    def admit(self, message: Message, next_letter: int) -> bool:
        """Note the message, and say whether it is new.

        The letter numbered `next_letter` must be published after this message's acknowledgement.
        """
        if not message.qos:
            return True
        checksum = zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))
        self._current.append((next_letter, message.mid, checksum))
        return self._earlier.pop(message.mid, None) != checksum or not message.dup

    def confirm(self, letter: int) -> None:
        """The broker has answered that letter, so it has read every acknowledgement sent before it."""
        while self._current and self._current[0][0] <= letter:
            self._current.popleft()

    def expect_redeliveries(self) -> None:
        """A connection has ended, with no proof for the acknowledgements that are still open."""
        self._earlier = dict(self.stored())
        self._current.clear()

    def expect_no_more(self) -> None:
        """The broker has redelivered all that it will, and may use those identifiers again."""
        self._earlier.clear()

    def stored(self) -> list[tuple[int, int]]:
        return [*self._earlier.items(), *((mid, checksum) for _, mid, checksum in self._current)]
