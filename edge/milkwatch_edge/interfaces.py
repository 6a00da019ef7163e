"""What the daemon's loop asks of an input and of an output, and what it gives them.

The loop calls every method on its own thread, so none may wait for a network or a peer.
"""

import math
import select
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property

from milkwatch_edge.lines.snapshot import HealthCheck, Snapshot
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.mqtt.link import Link
from milkwatch_edge.plant import Plant
from milkwatch_edge.readings.events import Event
from milkwatch_edge.store.history import Record
from milkwatch_edge.store.store import Store


@dataclass
class Context:
    """What inputs and outputs share. The loop replaces `plant` at a reload, and `snapshot` in every cycle."""

    plant: Plant
    snapshot: Snapshot
    store: Store
    metrics: Metrics
    node: str  # this daemon's name
    on_close: ExitStack  # unwound when the daemon stops, before its last commit

    @cached_property
    def link(self) -> Link:
        """The daemon's session with the broker, which the MQTT input and output both use."""
        link = Link(self.plant.config.mqtt, self.node, self.store, self.metrics)
        return self.on_close.enter_context(closing(link))


class Input:
    """A source of events. It is made from a `Context`."""

    def poll(self) -> list[Event]:
        """The events that have arrived since the last call, in their order."""
        raise NotImplementedError

    def committed(self) -> None:
        """Called once every event so far is safe in the store: the time to acknowledge them."""

    def reconfigure(self) -> None:
        """Called after a reload has replaced the context's `plant`."""

    def prepare_wait(self, poll: select.poll) -> float:
        """Register any descriptor that should wake the loop. Gives the most seconds that the loop may wait."""
        return math.inf

    def checks(self) -> list[HealthCheck]:
        """What this input adds to `/health`."""
        return []


class Output:
    """A destination. It is made from a `Context`, and reads that context's `snapshot`.

    One that must deliver every result reads them through a `Store.cursor` of its own.
    """

    @property
    def busy(self) -> bool:
        """Whether it awaits a peer's answer, for which a daemon that is stopping should wait a moment."""
        return False

    def enqueue(self, records: Sequence[Record]) -> None:
        """Called with the new readings before they are committed, for what must be in the same commit."""

    def publish(self) -> None:
        """Called in every cycle, after any commit."""
