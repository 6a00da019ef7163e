"""One instrument's page: the present first, then what led to it."""

from collections.abc import Iterator
from datetime import datetime

from milkwatch_edge.lines.line import Line
from milkwatch_edge.model.card import Target
from milkwatch_edge.readings.plant import Instrument, Product
from milkwatch_edge.web import wording
from milkwatch_edge.web.lab import lab_section
from milkwatch_edge.web.markup import Html, facts, joined, table, tag
from milkwatch_edge.web.trends import Published, Trend, bands_chart
from milkwatch_edge.web.wording import NONE, amount

LATEST = 5


def instrument_page(line: Line) -> Iterator[Html]:
    instrument, product, trend = line.instrument, line.product, Trend(line)
    targets = targets_of(instrument)
    yield _present(line, product, targets)
    yield from map(wording.alarm, line.alarms())
    if is_simulated(instrument):
        yield tag("p.warning", "A model here was trained on simulated spectra, so it is not for real milk.")
    yield tag("h2", "Trends")
    if trend.results:
        for target in targets.values():
            yield trend.of_target(target, instrument)
        yield trend.of_statistic("t2", "T²: unusual amounts of what the model knows")
        yield trend.of_statistic("q", "Q: something that the model does not know")
        if flagged := next((result for result in reversed(trend.results) if "bands" in result), None):
            yield _flag(flagged, instrument)
    else:
        yield tag("p", f"No spectrum has come on {instrument.topics.spectrum} since the daemon started.")
    if product:
        yield from lab_section(line, product)
    if trend.results:
        yield tag("h2", "Latest readings")
        header = ["Received", "Id", *instrument.outputs, "Verdict"]
        yield table(header, (_reading(r, instrument, targets) for r in trend.results[: -LATEST - 1 : -1]))
        counts = ", ".join(f"{count} {quality}" for quality, count in line.readings.items())
        yield tag("p.note", f"Since the daemon started: {counts}, and {line.missed} lost on the way here.")
    yield tag("h2", "Models")
    yield table(("Product", "Model", "Trained on", "Held-out RMSE"), _models(instrument))


def targets_of(instrument: Instrument) -> dict[str, Target]:
    return {t.name: t for product in instrument.products.values() for t in product.model.card.targets}


def is_simulated(instrument: Instrument) -> bool:
    return any(product.model.card.training.simulated for product in instrument.products.values())


def product_name(line: Line) -> str:
    """Empty for an instrument that has no products."""
    if product := line.product:
        return product.name or ""
    name = line.state.judged_as or line.state.product
    return f"{name} (unknown)" if name else "not given"


def shown(value: float | str | None, target: Target | None) -> str:
    if isinstance(value, float) and target:
        return amount(value, target)
    return NONE if value is None else str(value)


def _present(line: Line, product: Product | None, targets: dict[str, Target]) -> Html:
    state, current, tiles = line.state, line.current(), []
    for name, value in current.values.items():
        target, limits = targets.get(name), product.specification.get(name) if product else None
        outside = bool(limits and isinstance(value, float) and not limits[0] <= value <= limits[1])
        note = f"{'Outside' if outside else 'Specified:'} {limits[0]:g} to {limits[1]:g}" if limits else ""
        label = tag("h3", wording.titled(target) if target else name)
        tiles.append(
            tag("div" + ".outside" * outside, label, tag("b", shown(value, target)), tag("p.note", note))
        )
    summary = {
        "Now": wording.verdict(current.quality, current.reasons),
        "Mode": state.mode + (f" for {wording.since(state.since)}" if state.since else ""),
        "Product": product_name(line),
        "Last reading": f"{wording.since(line.last_received)} ago" if line.last_received else "none yet",
        "Alarms": str(len(line.alarms()) or "none"),
    }
    return tag("section.present", facts(summary), tag(f"div.values.are-{current.quality}", *tiles))


def _flag(result: Published, instrument: Instrument) -> Html:
    models = {product.model.id: product.model for product in instrument.products.values()}
    model = models.get(result["model"])  # a reload may have replaced it
    bands = ", ".join("{:.5g} to {:.5g}".format(*band) for band in result["bands"])
    described = {
        "Reading": result["id"] or result["uid"],
        "Received": _received(result),
        "Reasons": ", ".join(result["reasons"]),
        "Bands, largest first": f"{bands} {(model and model.card.axis.unit) or ''}",
    }
    chart = bands_chart(model.card, result["bands"]) if model else ""
    return joined([tag("h2", "Latest T² or Q flag"), facts(described), chart])


def _reading(result: Published, instrument: Instrument, targets: dict[str, Target]) -> list[str]:
    labels = {name: found["label"] or "unknown" for name, found in result.get("classes", {}).items()}
    values = result["values"] | labels
    verdict = wording.verdict(result["quality"], result["reasons"])
    return [
        _received(result),
        result["id"] or NONE,
        *(shown(values.get(name), targets.get(name)) for name in instrument.outputs),
        joined([verdict, tag("p.note", result["detail"]) if "detail" in result else ""]),
    ]


def _received(result: Published) -> str:
    return wording.clock(datetime.fromisoformat(result["received"]).timestamp())


def _models(instrument: Instrument) -> Iterator[tuple[str, ...]]:
    for product in instrument.products.values():
        for model, role in ((product.model, ""), (product.shadow, " (shadow)")):
            if model:
                training, targets = model.card.training, model.card.targets
                yield (
                    product.name or NONE,
                    model.id + role,
                    f"{training.samples} {'simulated ' * training.simulated}samples",
                    ", ".join(f"{each.name} {amount(each.validation.rmse, each)}" for each in targets)
                    or NONE,
                )
