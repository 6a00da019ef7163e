"""The daemon's Prometheus metrics. Label values come from the config and the model, never from a message."""

import logging
import time
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from milkwatch_edge.plant import Instrument
from milkwatch_edge.result import Result
from milkwatch_edge.verdict import Quality

log = logging.getLogger(__name__)

Skip = Literal["retained", "redelivered", "unknown_topic", "store_failing"]
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class _Readings(Collector):
    """Keeps the latest results and works the series out at a scrape, which is rarer than a reading."""

    def __init__(self, instruments: Sequence[Instrument]) -> None:
        self._counts = Tally(
            {(each.name, quality): 0 for each in instruments for quality in get_args(Quality)}
        )
        self._received = {each.name: 0.0 for each in instruments}
        self._judged: dict[str, Result] = {}
        self._good: dict[str, Result] = {}

    def add(self, result: Result) -> None:
        name, quality = result.instrument.name, result.verdict.quality
        self._received[name] = result.received
        if quality != "bad":
            self._judged[name] = result
        if quality == "good":
            self._good[name] = result
        self._counts[name, quality] += 1

    def collect(self) -> Iterator[Metric]:
        """Runs on the web server's threads, so it works on copies."""
        counts = CounterMetricFamily(
            "milkwatch_readings", "Spectra assessed.", labels=["instrument", "quality"]
        )
        for labels, count in self._counts.copy().items():
            counts.add_metric(labels, count)
        last = _gauge("last_reading_timestamp_seconds", "When the latest spectrum came; 0 if none has.")
        for name, received in self._received.copy().items():
            last.add_metric([name], received)
        values = _gauge("value", "The latest good reading, in the target's unit.", "target")
        for name, result in self._good.copy().items():
            for target, value in result.verdict.values.items():
                values.add_metric([name, target], value)
        t2, q = (
            _gauge("t2_ratio", "The latest T2 over its limit."),
            _gauge("q_ratio", "The latest Q over its limit."),
        )
        for name, result in self._judged.copy().items():
            verdict, limits = result.verdict, result.instrument.model.card.limits
            if verdict.t2 is not None and verdict.q is not None:
                t2.add_metric([name], verdict.t2 / limits.t2)
                q.add_metric([name], verdict.q / limits.q)
        yield from (counts, last, values, t2, q)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"milkwatch_{name}", meaning, labels=["instrument", *labels])


class Metrics:
    def __init__(self, instruments: Sequence[Instrument]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._readings = _Readings(instruments)
        registry.register(self._readings)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="milkwatch", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="milkwatch", registry=registry)

        self.connected = gauge("broker_connected", "1 while connected to the broker.")
        self.store_failing = gauge("store_failing", "1 while the store cannot be written.")
        self.refused_subscriptions = gauge(
            "refused_subscriptions", "Topics the broker would not subscribe to."
        )
        self.refused_publishes = counter("refused_publishes", "Times that the broker did not take a result.")
        self.lost_sessions = counter("lost_sessions", "Times that the broker had forgotten the session.")
        self._outbox = gauge("outbox_messages", "Results stored but not yet taken by the broker.")
        self._skipped = counter("skipped_messages", "Messages that were given no result.", "reason")
        self._missed = counter(
            "missed_readings", "Readings missing between one seq and the next.", "instrument"
        )
        self._unqueued = counter("qos0_readings", "Spectra that came at QoS 0.", "instrument")
        self._warned: set[str] = set()
        self._processing = Histogram(
            "milkwatch_processing_seconds",
            "From a spectrum's arrival until its result is stored and sent.",
            buckets=BUCKETS,
            registry=registry,
        )
        models = gauge("model_info", "The model that each instrument runs.", "instrument", "model")
        for each in instruments:
            models.labels(each.name, each.model.id).set(1)
            self._missed.labels(each.name)
            self._unqueued.labels(each.name)
        for reason in get_args(Skip):
            self._skipped.labels(reason)

    def assessed(self, results: Sequence[Result]) -> None:
        for result in results:
            self._readings.add(result)

    def turned(self, arrivals: Sequence[float], undelivered: int) -> None:
        self._outbox.set(undelivered)
        now = time.monotonic()
        for arrived in arrivals:
            self._processing.observe(now - arrived)

    def skipped(self, reason: Skip) -> None:
        self._skipped.labels(reason).inc()

    def missed(self, instrument: Instrument, count: int) -> None:
        self._missed.labels(instrument.name).inc(count)

    def unqueued(self, instrument: Instrument) -> None:
        self._unqueued.labels(instrument.name).inc()
        if instrument.name not in self._warned:
            self._warned.add(instrument.name)
            log.warning(
                "%s publishes at QoS 0, so its spectra are lost while this daemon is away", instrument.name
            )
