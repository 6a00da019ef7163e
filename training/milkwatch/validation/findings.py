"""A target's statistics as plain sentences."""

from scipy.special import bdtr

from milkwatch.monitor.intervals import COVERAGE
from milkwatch.validation.figures import ALPHA, FEWEST_SAMPLES
from milkwatch.validation.results import Acceptance, Chart, Checks, Figures, Profile


def verdict(
    figures: Figures,
    unseen: Figures | None,
    tests: Checks,
    *,
    acceptance: Acceptance | None,
    chart: Chart | None,
    profile: Profile | None,
    unusable: str | None,
) -> tuple[str, bool]:
    """The sentences, and whether they find no fault. `unusable` is the fault of too many bad readings, in words."""
    faults = _faults(figures, unseen, tests)
    if unusable:
        faults.append("Too many readings are left out as bad." if acceptance else f"{unusable}.")
    sentences = [
        *([_acceptance(acceptance)] if acceptance else []),
        f"RMSEP is {figures.rmsep:.3g} on {figures.samples} sample{'s' * (figures.samples > 1)}.",
        *(faults or ["The tests find no significant fault."]),
    ]
    if chart and (count := sum(bool(point.rules) for point in chart.points)):
        sentences.append(
            f"The control chart calls for action at {count} of {len(chart.points)} points, "
            "where chance gives about 1 in 100."
        )
    unquantifiable = bool(profile and profile.levels and profile.lloq is None)
    if unquantifiable:
        sentences.append("No level of the accuracy profile is within its limits.")
    elif profile and profile.levels:
        sentences.append(f"It quantifies from {profile.lloq:.4g} to {profile.uloq:.4g}.")
    return " ".join(sentences), not (faults or unquantifiable or (acceptance and not acceptance.met))


def _acceptance(acceptance: Acceptance) -> str:
    limit = f"The limit of {acceptance.limit:g}"
    if acceptance.rmsep is None:
        return f"{limit} is not met: {acceptance.reason}."
    outcome = "met" if acceptance.met else "missed"
    return f"{limit} is {outcome}: single readings of new samples have an RMSEP of {acceptance.rmsep:.4g}."


def _faults(figures: Figures, unseen: Figures | None, tests: Checks) -> list[str]:
    faults, count = [], figures.samples
    if seen := count - (unseen.samples if unseen else 0):
        faults.append(f"The training data held {seen} of them, so the figures flatter the model.")
    if count < FEWEST_SAMPLES:
        return [*faults, "That is too few to test."]
    if (bias := tests.bias) and bias.significant:
        faults.append(f"It reads {abs(bias.value):.3g} too {'high' if bias.value > 0 else 'low'} on average.")
    if (sep := tests.sep) and sep.significant:
        faults.append(f"SEP is {sep.value:.3g}, over the {sep.limit:.3g} that its calibration allows.")
    if (slope := tests.slope) and slope.significant:
        faults.append(f"The slope of {slope.value:.4g} differs from 1.")
    if bdtr(round(figures.coverage * count), count, COVERAGE) < ALPHA:
        faults.append(f"Its {COVERAGE:.0%} intervals hold only {figures.coverage:.0%} of the references.")
    return faults
