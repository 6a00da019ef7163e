"""The MQTT input: each new message becomes an event, and is acknowledged once that event is committed."""

import logging
import select
import time
from collections import defaultdict
from collections.abc import Callable

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.inputs.messages import decode_lab_result, decode_state
from milkwatch_edge.inputs.payload import decode_float32, decode_json
from milkwatch_edge.interfaces import Context, Input
from milkwatch_edge.lines.snapshot import HealthCheck
from milkwatch_edge.mqtt.connection import BATCH, Closed, ConnAck, Message, PubAck
from milkwatch_edge.mqtt.link import CaughtUp
from milkwatch_edge.mqtt.receipts import Receipts
from milkwatch_edge.readings.assess import INTERNAL
from milkwatch_edge.readings.events import STATE_FIELDS, Arrival, Event, Spectrum, StateChange

log = logging.getLogger(__name__)

HELD_UP_SECONDS = 5.0  # so long between two polls has left messages waiting
MOST_UNCOMMITTED = 10_000  # results that a failing store holds in memory, if they came at QoS 0
MOST_UNACKNOWLEDGED = 2 * BATCH  # the same at QoS 1: Mosquitto 2.0.11 sends far more than it was asked to
SKIP_REASONS = ("retained", "redelivered", "unknown_topic", "store_failing")
NOT_CONNECTED = "The daemon is not connected to the broker, so nothing comes in or goes out."
NOT_SUBSCRIBED = "The broker refuses to deliver an instrument's spectra. The log names the topics."

type Decoder = Callable[[bytes, InstrumentConfig, Arrival], Event]
# By the topic's key in the config.
DECODERS: dict[str, Decoder] = {
    "state": decode_state,
    "spectrum": decode_json,
    "spectrum_f32": decode_float32,
    "reference": decode_lab_result,
}


class MqttInput(Input):
    """Spectra, states and lab results from the daemon's session at the broker."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._link = context.link
        self._receipts = Receipts(context.store)
        # By topic: its key in DECODERS, and its instruments. One PLC's state may serve several.
        self._kinds: dict[str, str] = {}
        self._receivers: dict[str, dict[str, InstrumentConfig]] = {}
        self._instruments: set[str] = set()
        self._seen_at_qos_0: set[str] = set()
        self._unacknowledged: list[int] = []  # packet identifiers
        self._deferring = False  # leaving messages unread, for the broker to deliver on a new connection
        self._store_was_failing = False
        self._polled_at = time.monotonic()
        metrics = context.metrics
        self._qos_0 = metrics.counter("qos0_readings", "Spectra that came at QoS 0.", "instrument")
        self._skipped = metrics.counter("skipped_messages", "Messages that were given no result.", "reason")
        for reason in SKIP_REASONS:
            self._skipped.labels(reason)
        self.reconfigure()

    def reconfigure(self) -> None:
        plant = self._context.plant
        for name in set(self._store.get("instruments") or ()) - plant.instruments.keys():
            self._store.delete(_queued_key(name))  # even if it was removed while the daemon was stopped
        self._store.put("instruments", list(plant.instruments), can_wait=True)
        for name in self._instruments - plant.instruments.keys():
            self._qos_0.remove(name)
        for name in plant.instruments.keys() - self._instruments:
            self._qos_0.labels(name)
            if self._store.restored is not False:
                self._store.delete(_queued_key(name))
        self._instruments = set(plant.instruments)

        receivers = defaultdict[str, dict[str, InstrumentConfig]](dict)
        added = []  # a topic that gains an instrument is subscribed to again, for its retained state
        for name, instrument in plant.instruments.items():
            if self._store.get(_queued_key(name)) != instrument.topics.state:
                self._store.delete(_queued_key(name))  # nothing more is queued on a topic that we have left
            for kind in DECODERS:
                topic = getattr(instrument.topics, kind)
                self._kinds[topic] = kind
                receivers[topic][name] = instrument.config
                if name not in self._receivers.get(topic, ()):
                    added.append(topic)
        self._receivers = dict(receivers)
        self._link.reconfigure(plant.credentials, topics=list(receivers), added=added, models=plant.models())

    def prepare_wait(self, poll: select.poll) -> float:
        return self._link.prepare_wait(poll)

    def poll(self) -> list[Event]:
        if self._store_was_failing and not self._store.failing:
            self._link.fall_behind()
        self._store_was_failing = self._store.failing
        connection = self._link.connection
        if self._deferring and connection and not (self._unacknowledged or connection.in_flight):
            connection.disconnect()

        events: list[Event] = []
        for packet in self._link.poll():
            self._notice_hold_up()
            if isinstance(packet, Message):
                if self._admit(packet):
                    events += self._decode(packet)
            elif isinstance(packet, PubAck):
                self._receipts.confirm(packet.acknowledgements_read)
            elif isinstance(packet, CaughtUp):
                if not (self._deferring or self._store.failing):  # or the broker may be holding some back
                    self._receipts.expect_no_more()
            elif isinstance(packet, ConnAck):
                if not packet.session_present:
                    self._receipts.expect_no_more()
                    for name in self._instruments:
                        self._store.delete(_queued_key(name))
                events += self._missed_states()
            elif isinstance(packet, Closed):  # these packet identifiers mean nothing on the next connection
                self._deferring = False
                self._unacknowledged.clear()
                self._receipts.expect_redeliveries()
        self._notice_hold_up()
        return events

    def committed(self) -> None:
        if connection := self._link.connection:
            for packet_id in self._unacknowledged:
                connection.acknowledge(packet_id)
            self._unacknowledged.clear()

    def checks(self) -> list[HealthCheck]:
        refused = self._link.refused
        topics = (instrument.topics for instrument in self._context.plant.instruments.values())
        deaf = bool(refused) and any({each.spectrum, each.spectrum_f32} <= refused for each in topics)
        return [
            HealthCheck("broker_connected", self._link.connected, NOT_CONNECTED),
            HealthCheck("subscribed", not deaf, NOT_SUBSCRIBED),
        ]

    def _notice_hold_up(self) -> None:
        now = time.monotonic()
        if now - self._polled_at > HELD_UP_SECONDS:
            self._link.fall_behind()
        self._polled_at = now

    def _admit(self, message: Message) -> bool:
        """Whether this is a new message for some line. Unless it is deferred, it will be acknowledged."""
        connection = self._link.connection
        assert connection
        if message.qos:
            self._deferring |= self._store.failing and len(self._unacknowledged) >= MOST_UNACKNOWLEDGED
            if self._deferring:
                return False
            self._unacknowledged.append(message.packet_id)
        if message.topic not in self._receivers:
            if message.topic == self._link.status_topic:
                return False
            log.warning("unsubscribing from %r, which the config does not have", message.topic)
            connection.unsubscribe(message.topic)
            reason = "unknown_topic"
        elif message.retain and self._kinds[message.topic] != "state":
            reason = "retained"  # sent because we subscribed, not because it is new
        elif not self._receipts.admit(message, connection.acknowledgements + len(self._unacknowledged)):
            reason = "redelivered"
        elif not message.qos and self._store.uncommitted_messages >= MOST_UNCOMMITTED:
            reason = "store_failing"
        else:
            return True
        self._skipped.labels(reason).inc()
        return False

    def _decode(self, message: Message) -> list[Event]:
        arrival = Arrival(message.time, message.monotonic, waited=self._link.behind)
        events = []
        kind = self._kinds[message.topic]
        is_spectrum = kind.startswith("spectrum")
        for config in self._receivers[message.topic].values():
            if kind == "state" and not self._state_is_news(message, config.name):
                continue
            if is_spectrum and not message.qos:
                self._count_qos_0(config.name)
            try:
                events.append(DECODERS[kind](message.payload, config, arrival))
            except Exception:  # it would meet the same message after every restart
                log.exception("%s: cannot decode a message on %r", config.name, message.topic)
                if is_spectrum:
                    events.append(Spectrum(config.name, arrival, INTERNAL))
                elif kind == "state":
                    events.append(StateChange(config.name, arrival, in_doubt=STATE_FIELDS))
        return events

    def _state_is_news(self, message: Message, instrument: str) -> bool:
        """Whether a state message counts. An empty one only deletes a retained one.

        While the PLC publishes at QoS 1, the broker queues every change for us, so its retained copy is the same or
        stale. The store notes the topic of such a PLC, for as long as the session lasts.
        """
        if not message.payload:
            return False
        if message.retain and self._store.get(_queued_key(instrument)) == message.topic:
            return False
        self._store.put(_queued_key(instrument), message.topic if message.qos else None)
        return True

    def _missed_states(self) -> list[StateChange]:
        """A doubt for each line whose PLC may have published, while we were away, what the broker did not queue."""
        arrival = Arrival(time.time(), time.monotonic())
        return [
            StateChange(name, arrival, in_doubt=STATE_FIELDS)
            for name, line in self._context.snapshot.lines.items()
            if line.state.has_plc and self._store.get(_queued_key(name)) != line.instrument.topics.state
        ]

    def _count_qos_0(self, instrument: str) -> None:
        self._qos_0.labels(instrument).inc()
        if instrument not in self._seen_at_qos_0:
            self._seen_at_qos_0.add(instrument)
            log.warning(
                "%s publishes at QoS 0, so its spectra are lost while this daemon is away", instrument
            )


def _queued_key(instrument: str) -> str:
    return f"queued/{instrument}"
