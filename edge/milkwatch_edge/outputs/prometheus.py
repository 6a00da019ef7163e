"""Each instrument's Prometheus series, worked out at a scrape, which is rarer than a reading."""

from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from milkwatch_edge.correction.control_chart import Rule
from milkwatch_edge.lines.line import Line
from milkwatch_edge.readings.notices import Mode

ALARMS = ("outliers", "unusable", "frozen", "gaps", "silent", "long_cleaning", "long_idle")
STANDING = ("product", "model", "role", "target")
# name -> what it means, and its labels after `instrument`. A name that ends in _total is a counter.
SERIES = {
    "readings_total": ("Spectra assessed.", ("quality",)),
    "references_total": ("Lab results, by what became of them.", ("outcome",)),
    "unknown_lab_names_total": ("Lab values whose name is that of no target.", ()),
    "missed_readings_total": ("Readings missing between one seq and the next.", ()),
    "qos0_readings_total": ("Spectra that came at QoS 0.", ()),
    "unreadable_states_total": ("State messages that could not be read.", ()),
    "last_reading_timestamp_seconds": ("When the latest spectrum came; 0 if none has.", ()),
    "value": ("The latest good reading, in the target's unit.", ("target",)),
    "t2_ratio": ("The latest T2 over its limit.", ()),
    "q_ratio": ("The latest Q over its limit.", ()),
    "mode": ("1 for the line's present mode.", ("mode",)),
    "alarm": ("1 while the alarm is raised.", ("alarm", "target")),
    "model_info": ("The model that measures each product.", ("product", "model")),
    "bias": ("Predicted minus lab, before any correction, in the target's unit.", STANDING),
    "sep": ("The scatter of lab results about the bias, in the target's unit.", STANDING),
    "correction": ("What is added to published values, in the target's unit.", STANDING),
    "lab_results": ("How many lab results the bias rests on.", STANDING),
    "chart_rule": ("1 if the latest lab result broke that rule of the control chart.", (*STANDING, "rule")),
}
Sample = tuple[str, tuple[str, ...], float]


class LineMetrics(Collector):
    def __init__(self, lines: Callable[[], Iterable[Line]]) -> None:
        self._lines = lines

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"milkwatch_{name}", meaning, labels=["instrument", *labels]
            )
            for name, (meaning, labels) in SERIES.items()
        }
        for line in self._lines():
            for name, labels, value in (*_readings(line), *_condition(line), *_standings(line)):
                families[name].add_metric([line.name, *labels], value)
        yield from families.values()


def _readings(line: Line) -> Iterator[Sample]:
    yield from (("readings_total", (quality,), count) for quality, count in line.readings.items())
    yield from (("references_total", (outcome,), count) for outcome, count in line.references.items())
    yield "unknown_lab_names_total", (), line.unknown_lab_names
    yield "missed_readings_total", (), line.missed
    yield "qos0_readings_total", (), line.unqueued
    yield "unreadable_states_total", (), line.unreadable_states
    yield "last_reading_timestamp_seconds", (), line.last_received
    if good := line.last_good:
        yield from (("value", (target,), value) for target, value in good.values.items())
    if ratios := line.ratios:
        yield from (("t2_ratio", (), ratios[0]), ("q_ratio", (), ratios[1]))


def _condition(line: Line) -> Iterator[Sample]:
    products, raised = line.instrument.products.values(), line.alarms()
    yield from (("mode", (mode,), mode == line.state.mode) for mode in get_args(Mode))
    yield from (("model_info", (product.name or "", product.model.id), 1) for product in products)
    specified = {f"specification:{name}" for product in products for name in product.specification}
    from_lab = [f"{kind}:{name}" for kind in ("bias", "scatter") for name in line.instrument.targets]
    for alarm in (*ALARMS, *specified, *from_lab):
        yield "alarm", alarm.partition(":")[::2], alarm in raised


def _standings(line: Line) -> Iterator[Sample]:
    for (product, model), feedback in line.feedback.items():
        for target, standing in feedback.standings.items():
            labels, broken = (
                (product or "", model, "shadow" if feedback.shadow else "active", target),
                standing.broken_rules,
            )
            yield "bias", labels, standing.bias.value
            yield "sep", labels, standing.bias.sep
            yield "correction", labels, standing.correction
            yield "lab_results", labels, len(standing.errors)
            yield from (("chart_rule", (*labels, rule), rule in broken) for rule in get_args(Rule))
