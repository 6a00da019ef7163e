"""The Prometheus output: each instrument's series, worked out from the snapshot at each scrape."""

import time
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from milkwatch_edge.correction.control_chart import Rule
from milkwatch_edge.interfaces import Context, Output
from milkwatch_edge.lines.snapshot import LineSnapshot
from milkwatch_edge.readings.events import Mode

ALARMS = ("outliers", "unusable", "frozen", "gaps", "silent", "long_cleaning", "long_idle")
BIAS_LABELS = ("product", "model", "role", "target")
# name -> what it means, and its labels after `instrument`. A name that ends in _total is a counter.
SERIES = {
    "readings_total": ("Spectra assessed.", ("quality",)),
    "references_total": ("Lab results, by what became of them.", ("outcome",)),
    "unknown_lab_names_total": ("Lab values whose name is that of no target.", ()),
    "missed_readings_total": ("Readings missing between one seq and the next.", ()),
    "unreadable_states_total": ("State messages that could not be read.", ()),
    "last_reading_timestamp_seconds": ("When the latest spectrum came; 0 if none has.", ()),
    "value": ("The latest good reading, in the target's unit.", ("target",)),
    "t2_ratio": ("The latest T2 over its limit.", ()),
    "q_ratio": ("The latest Q over its limit.", ()),
    "drift": ("The running mean of a disturbance, in SDs of one reading's estimate.", ("disturbance",)),
    "mode": ("1 for the line's present mode.", ("mode",)),
    "alarm": ("1 while the alarm is raised.", ("alarm", "target")),
    "model_info": ("The model that measures each product.", ("product", "model")),
    "bias": ("Predicted minus lab, before any correction, in the target's unit.", BIAS_LABELS),
    "sep": ("The scatter of lab results about the bias, in the target's unit.", BIAS_LABELS),
    "correction": ("What is added to published values, in the target's unit.", BIAS_LABELS),
    "lab_results": ("How many lab results the bias rests on.", BIAS_LABELS),
    "chart_rule": (
        "1 if the latest lab result broke that rule of the control chart.",
        (*BIAS_LABELS, "rule"),
    ),
}
type Sample = tuple[str, tuple[str, ...], float]  # a key of SERIES, its labels, and its value


class PrometheusOutput(Output, Collector):
    """Adds the series to the registry that the web server gives at `/metrics`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        context.metrics.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        return line_metrics(self._context.snapshot.lines, time.monotonic())


def line_metrics(lines: Mapping[str, LineSnapshot], now: float) -> Iterator[Metric]:
    families = {
        name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
            f"milkwatch_{name}", meaning, labels=["instrument", *labels]
        )
        for name, (meaning, labels) in SERIES.items()
    }
    for instrument, line in lines.items():
        for name, labels, value in (*_readings(line), *_condition(line, now), *_biases(line)):
            families[name].add_metric([instrument, *labels], value)
    yield from families.values()


def _readings(line: LineSnapshot) -> Iterator[Sample]:
    yield from (("readings_total", (quality,), count) for quality, count in line.readings.items())
    yield from (("references_total", (outcome,), count) for outcome, count in line.lab_results.items())
    yield "unknown_lab_names_total", (), line.unknown_lab_names
    yield "missed_readings_total", (), line.missed_readings
    yield "unreadable_states_total", (), line.unreadable_states
    yield "last_reading_timestamp_seconds", (), line.latest.received if line.latest else 0
    if good := line.average.good:
        yield from (("value", (target,), value) for target, value in good.values.items())
    if usable := line.average.usable:
        yield from ((f"{name}_ratio", (), ratio) for name, ratio in usable.ratios.items())


def _condition(line: LineSnapshot, now: float) -> Iterator[Sample]:
    products = line.instrument.products.values()
    yield from (("mode", (mode,), mode == line.state.mode) for mode in get_args(Mode))
    yield from (("model_info", (product.name or "", product.model.id), 1) for product in products)
    if line.product and (drift := line.drift.get(line.product.model.id)):
        yield from (("drift", (name,), size) for name, size in drift.sizes.items())
    specified = {name for product in products for name in product.config.specification}
    raised = line.alarms(now)
    yield from (("alarm", (alarm, ""), alarm in raised) for alarm in ALARMS)
    tested = line.instrument.targets
    for alarm, targets in (("specification", specified), ("bias", tested), ("scatter", tested)):
        yield from (("alarm", (alarm, target), f"{alarm}:{target}" in raised) for target in targets)


def _biases(line: LineSnapshot) -> Iterator[Sample]:
    for (product, model), feedback in line.feedback.items():
        for target, bias in feedback.biases.items():
            labels = product or "", model, "shadow" if feedback.shadow else "active", target
            yield "bias", labels, bias.estimate.value
            yield "sep", labels, bias.estimate.sep
            yield "correction", labels, bias.correction
            yield "lab_results", labels, len(bias.errors)
            broken = bias.broken_rules
            yield from (("chart_rule", (*labels, rule), rule in broken) for rule in get_args(Rule))
