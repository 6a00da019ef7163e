"""What a target's figures mean: whether they meet the user's limit, and the faults that they show, as sentences."""

from scipy.special import bdtr

from milkwatch.monitor.intervals import COVERAGE
from milkwatch.validation.figures import ALPHA, FEWEST_SAMPLES, Readings
from milkwatch.validation.results import Acceptance, AccuracyProfile, ControlChart, Figures, SignificanceTests
from milkwatch_edge.arrays import Mask

FEWEST_FOR_A_LIMIT = 20  # samples; their RMSEP is still uncertain by about a sixth
MOST_BAD = 0.05  # the share of readings


def too_many_bad(readings: Readings, expected: Mask) -> str | None:
    """The fault in words, if too many of the `expected` rows of the table gave no reading."""
    total = int(expected.sum())
    bad = total - len(readings.among(expected))
    if bad <= MOST_BAD * total:
        return None
    return f"{bad} of the {total} readings of new samples are bad, and at most {MOST_BAD:.0%} may be"


def check_limit(limit: float, unseen: Figures | None, unusable: str | None) -> Acceptance:
    """Check the samples that were not in training against a limit on RMSEP. `unusable` is from `too_many_bad`."""
    if unusable:
        return Acceptance(limit, rmsep=None, met=False, reason=unusable)
    if unseen is None or unseen.samples < FEWEST_FOR_A_LIMIT:
        count = unseen.samples if unseen else 0
        reason = f"it takes {FEWEST_FOR_A_LIMIT} samples that were not in training, and there are {count}"
        return Acceptance(limit, rmsep=None, met=False, reason=reason)
    return Acceptance(limit, unseen.single_rmsep, met=unseen.single_rmsep <= limit)


def findings(
    figures: Figures,
    unseen: Figures | None,
    tests: SignificanceTests,
    *,
    acceptance: Acceptance | None,
    chart: ControlChart | None,
    profile: AccuracyProfile | None,
    unusable: str | None,
) -> tuple[str, bool]:
    """The findings as sentences, and whether the target passed. `unusable` is from `too_many_bad`."""
    faults = _faults(figures, unseen, tests)
    if unusable:
        faults.append("Too many readings are left out as bad." if acceptance else f"{unusable}.")
    sentences = [_limit_sentence(acceptance)] if acceptance else []
    noun = "sample" if figures.samples == 1 else "samples"
    sentences.append(f"RMSEP is {figures.rmsep:.3g} on {figures.samples} {noun}.")
    sentences += faults or ["The tests find no significant fault."]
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


def _limit_sentence(acceptance: Acceptance) -> str:
    limit = f"The limit of {acceptance.limit:g}"
    if acceptance.rmsep is None:
        return f"{limit} is not met: {acceptance.reason}."
    outcome = "met" if acceptance.met else "missed"
    return f"{limit} is {outcome}: single readings of new samples have an RMSEP of {acceptance.rmsep:.4g}."


def _faults(figures: Figures, unseen: Figures | None, tests: SignificanceTests) -> list[str]:
    faults = []
    if seen := figures.samples - (unseen.samples if unseen else 0):
        faults.append(f"The training data held {seen} of them, so the figures flatter the model.")
    if figures.samples < FEWEST_SAMPLES:
        return [*faults, "That is too few to test."]
    if (bias := tests.bias) and bias.significant:
        faults.append(f"It reads {abs(bias.value):.3g} too {'high' if bias.value > 0 else 'low'} on average.")
    if (sep := tests.sep) and sep.significant:
        faults.append(f"SEP is {sep.value:.3g}, over the {sep.limit:.3g} that its calibration allows.")
    if (slope := tests.slope) and slope.significant:
        faults.append(f"The slope of {slope.value:.4g} differs from 1.")
    if bdtr(round(figures.coverage * figures.samples), figures.samples, COVERAGE) < ALPHA:
        faults.append(f"Its {COVERAGE:.0%} intervals hold only {figures.coverage:.0%} of the references.")
    return faults
