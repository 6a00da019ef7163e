"""What the lab's results say of the running model, and of its shadow."""

from collections.abc import Iterator

from milkwatch_edge.correction.control_chart import ACTION, MEANINGS
from milkwatch_edge.correction.feedback import Feedback, Standing
from milkwatch_edge.formats import plot
from milkwatch_edge.formats.plot import GREY, ORANGE, Dots, Rule, Scale
from milkwatch_edge.lines.line import Line
from milkwatch_edge.model.card import Target
from milkwatch_edge.readings.plant import Product
from milkwatch_edge.web.markup import Html, figure, table, tag
from milkwatch_edge.web.trends import HEIGHT, WIDTH
from milkwatch_edge.web.wording import NONE, amount

HEADER = ("Target", "Results", "Bias", "SEP", "Correction", "Finding")


def lab_section(line: Line, product: Product) -> Iterator[Html]:
    yield tag("h2", "Lab results")
    feedback = line.feedback
    active = feedback.get((product.name, product.model.id))
    shadow = feedback.get((product.name, product.shadow.id)) if product.shadow else None
    compared = [each for each in (active, shadow) if each and each.standings]
    if compared:
        yield table(HEADER, (row for each in compared for row in _rows(each)))
    else:
        yield tag("p", f"None has been compared yet. They arrive on {line.instrument.topics.reference}.")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in line.references.items() if count)
    if counts:
        yield tag(
            "p.note", f"Since the daemon started: {counts}. Bias is model minus lab, before correction."
        )
    for target in product.model.card.targets:
        if active and (standing := active.standings.get(target.name)):
            yield _chart(target, standing, shadow.standings.get(target.name) if shadow else None)


def _rows(feedback: Feedback) -> Iterator[tuple[str, ...]]:
    for target in feedback.model.card.targets:
        if standing := feedback.standings.get(target.name):
            bias, limit = standing.bias, feedback.limits.get(target.name)
            yield (
                target.name + " (shadow)" * feedback.shadow,
                str(len(standing.errors)),
                f"{amount(bias.value, target, '+')} (SD {amount(bias.sd, target)})",
                amount(bias.sep, target),
                f"{amount(standing.correction, target, '+')} of ±{limit:g}" if limit else NONE,
                _finding(standing),
            )


def _finding(standing: Standing) -> Html:
    if standing.is_scattered:
        return tag("strong.bad", "The lab disagrees wildly")
    if standing.is_large:
        return tag("strong.bad", "A large bias is left")
    if standing.remaining:
        return tag("strong.uncertain", "Some bias is left")
    if rules := standing.broken_rules:
        return tag("strong.uncertain", MEANINGS[rules[0]].capitalize())
    return tag("strong.good", "No bias is shown" if not standing.correction else "Corrected")


def _chart(target: Target, standing: Standing, shadow: Standing | None) -> Html:
    """The errors are uncorrected, so the action limits lie about what the correction now takes away."""
    ends, centre = (min(standing.times), max(standing.times)), -standing.correction
    layers: list[plot.Layer] = [
        Rule(y=centre + ACTION * standing.rmse, label="Action limits"),
        Rule(y=centre - ACTION * standing.rmse),
        Rule(y=centre, label="Corrected for" * bool(centre), dashed=False),
        plot.Line(ends, [standing.bias.value] * 2, "Bias now", ORANGE, 2),
        *([Dots(shadow.times, shadow.errors, "Shadow", GREY, "diamond")] if shadow else []),
        Dots(standing.times, standing.errors, "Model"),
    ]
    title = f"{target.name} against the lab"
    scales = Scale("Measured (UTC)", "time"), Scale("Model – lab", include=(0,))
    return figure(title, plot.chart(title, *scales, layers, WIDTH, HEIGHT))
