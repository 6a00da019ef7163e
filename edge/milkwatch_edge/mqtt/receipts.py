"""Telling a redelivery from a new message that only looks the same.

A broker redelivers what it holds no acknowledgement for, with the DUP flag and the same packet identifier
(MQTT 5, sections 3.3.1.1 and 4.4). So a message is a redelivery only if it has that flag, and its packet
identifier and content are those of a stored message whose acknowledgement may not have arrived.
What the instrument calls the reading plays no part.
"""

from collections import OrderedDict
from collections.abc import Iterable

from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.store.schema import checksum


class Receipts:
    """`changes` is for the store to write and clear: by packet identifier, a checksum, or None for one that is free."""

    def __init__(self, stored: Iterable[tuple[int, int]] = ()) -> None:
        self.changes: dict[int, int | None] = {}
        self._earlier = dict(stored)  # packet identifier -> checksum, from earlier connections
        self._current = OrderedDict[int, tuple[int, int]]()  # packet identifier -> proof, checksum

    def admit(self, message: Message, next_letter: int) -> bool:
        """Note the message, and say whether it is new.

        The letter numbered `next_letter` must be published after this message's acknowledgement.
        """
        if not message.qos:
            return True
        self.changes[message.mid] = content = checksum(message.topic, message.payload)
        self._current[message.mid] = next_letter, content
        self._current.move_to_end(message.mid)
        return self._earlier.pop(message.mid, None) != content or not message.dup

    def confirm(self, letter: int) -> None:
        """The broker has answered that letter, so it has read every acknowledgement sent before it."""
        while self._current and next(iter(self._current.values()))[0] <= letter:
            self.changes[self._current.popitem(last=False)[0]] = None

    def expect_redeliveries(self) -> None:
        """A connection has ended, with no proof for the acknowledgements that are still open."""
        self._earlier |= {mid: content for mid, (_, content) in self._current.items()}
        self._current.clear()

    def expect_no_more(self) -> None:
        """The broker has redelivered all that it will, and may use those identifiers again."""
        self.changes |= dict.fromkeys(self._earlier)
        self._earlier.clear()
