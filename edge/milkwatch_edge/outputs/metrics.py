"""The daemon's own Prometheus metrics. Label values come from the config and the model, never from a message."""

import time
from collections.abc import Sequence
from typing import Literal, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

Skip = Literal["retained", "redelivered", "unknown_topic", "store_failing"]
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="milkwatch", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="milkwatch", registry=registry)

        self.connected = gauge("broker_connected", "1 while connected to the broker.")
        self.store_failing = gauge("store_failing", "1 while the store cannot be written.")
        self.disk_full = counter(
            "disk_full", "Writes that found the disk full, and took room from the history."
        )
        self.damaged_stores = gauge("damaged_stores", "Damaged stores that lie set aside in state_dir.")
        self.refused_subscriptions = gauge(
            "refused_subscriptions", "Topics the broker would not subscribe to."
        )
        self.refused_publishes = counter("refused_publishes", "Times that the broker did not take a result.")
        self.lost_sessions = counter("lost_sessions", "Times that the broker had forgotten the session.")
        self.broker_drops = counter(
            "broker_drops", "Messages that the broker dropped, for any of its clients."
        )
        self._outbox = gauge("outbox_messages", "Results stored but not yet taken by the broker.")
        self._skipped = counter("skipped_messages", "Messages that were given no result.", "reason")
        self.reloads = counter("reloads", "Reloads of the config and models.", "outcome")
        self.reload_refused = gauge("reload_refused", "1 if the latest reload was refused.")
        self._processing = Histogram(
            "milkwatch_processing_seconds",
            "From a spectrum's arrival until its result is stored and sent.",
            buckets=BUCKETS,
            registry=registry,
        )
        for outcome in ("taken", "refused"):
            self.reloads.labels(outcome)
        for reason in get_args(Skip):
            self._skipped.labels(reason)

    def turned(self, arrivals: Sequence[float], undelivered: int) -> None:
        self._outbox.set(undelivered)
        now = time.monotonic()
        for arrived in arrivals:
            self._processing.observe(now - arrived)

    def skipped(self, reason: Skip) -> None:
        self._skipped.labels(reason).inc()
