"""Telling a redelivery from a new message that only looks the same.

A broker redelivers what it holds no acknowledgement for, with the DUP flag and the same packet identifier
(MQTT 5, sections 3.3.1.1 and 4.4). So a message is a redelivery only if it has that flag, and its packet
identifier and content are those of a stored message whose acknowledgement may not have arrived.
What the instrument calls the reading plays no part.
"""

from collections import OrderedDict

from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.store.schema import checksum
from milkwatch_edge.store.store import Store


class Receipts:
    """The checksums of the messages whose acknowledgement may not have reached the broker, kept in the store."""

    def __init__(self, store: Store) -> None:
        self._changes = store.receipt_changes
        self._earlier = store.receipts()  # from earlier connections: packet identifier -> checksum
        self._current = OrderedDict[int, tuple[int, int]]()  # packet identifier -> acknowledgement, checksum

    def admit(self, message: Message, acknowledgement: int) -> bool:
        """Note the message, and say whether it is new. Its acknowledgement will be the connection's n-th."""
        if not message.qos:
            return True
        self._changes[message.packet_id] = content = checksum(message.topic, message.payload)
        self._current[message.packet_id] = acknowledgement, content
        self._current.move_to_end(message.packet_id)
        return self._earlier.pop(message.packet_id, None) != content or not message.dup

    def confirm(self, acknowledgements: int) -> None:
        """The broker has read this many of the connection's acknowledgements."""
        while self._current and next(iter(self._current.values()))[0] <= acknowledgements:
            self._changes[self._current.popitem(last=False)[0]] = None

    def expect_redeliveries(self) -> None:
        """A connection has ended, with no proof for the acknowledgements that are still open."""
        self._earlier |= {packet_id: content for packet_id, (_, content) in self._current.items()}
        self._current.clear()

    def expect_no_more(self) -> None:
        """The broker has redelivered all that it will, and may use those identifiers again."""
        self._changes |= dict.fromkeys(self._earlier)
        self._earlier.clear()
