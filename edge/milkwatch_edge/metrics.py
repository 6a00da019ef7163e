"""The daemon's Prometheus registry, in which each part declares its own metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics


class Metrics:
    """Every name gets the prefix `milkwatch_`. Label values come from the config and the model, never a message."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Each scrape calls `read`, on a thread of the web server."""
        Gauge(name, meaning, namespace="milkwatch", registry=self.registry).set_function(read)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="milkwatch", registry=self.registry)
