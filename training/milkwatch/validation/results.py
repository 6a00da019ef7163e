"""The results of a validation. Their fields are the keys of `validate --json`.

An error is predicted minus reference, in the target's unit. A share runs from 0 to 1. A figure that the data cannot
give is None.
"""

from dataclasses import dataclass

from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.correction.control_chart import MEANINGS, Rule


@dataclass(frozen=True)
class Figures:
    """A target's figures of merit, over samples that are each the mean of their replicates.

    `slope` and `intercept` regress reference on prediction. `single_rmsep` is the RMSEP of one reading. `coverage` is
    the share of readings whose 95% interval holds the reference. In these two also, each sample has the same weight.
    """

    samples: int
    readings: int
    rmsep: float
    single_rmsep: float
    bias: float
    median_absolute: float
    coverage: float
    sep: float | None
    slope: float | None
    intercept: float | None
    r2: float | None
    rpd: float | None
    repeatability: float | None


@dataclass(frozen=True)
class Significance:
    """A test at 5%. It is `significant` if `value` is more than `limit` from its ideal: 1 for a slope, else 0."""

    value: float
    limit: float
    p: float
    significant: bool


@dataclass(frozen=True)
class SignificanceTests:
    """The tests of bias against 0, SEP against the model's held-out error, and slope against 1."""

    bias: Significance | None
    sep: Significance | None
    slope: Significance | None

    def rows(self) -> list[tuple[str, Significance, str]]:
        """Each test that could be made: its name, its result, and the values that it allows, in words."""
        tests = (
            ("Bias against 0", self.bias, "± "),
            ("SEP against training", self.sep, "up to "),
            ("Slope against 1", self.slope, "1 ± "),
        )
        return [(name, test, f"{start}{test.limit:.3g}") for name, test, start in tests if test]


@dataclass(frozen=True)
class Acceptance:
    """The user's limit, and whether `single_rmsep` of the samples that were not in training meets it.

    If there are too few such samples, or too many bad readings, `rmsep` is None and `reason` says why.
    """

    limit: float
    rmsep: float | None
    met: bool
    reason: str | None = None


@dataclass(frozen=True, eq=False)
class Points:
    """The samples that have a prediction and a reference, in the table's order. Each array is [samples].

    `good` is true where all of a sample's readings are good.
    """

    predicted: Floats
    reference: Floats
    good: Mask
    in_training: Mask


@dataclass(frozen=True)
class ChartPoint:
    """A sample's error at `time`, in epoch seconds, and the control chart's `rules` that it breaks."""

    sample: str
    time: float
    error: float
    rules: tuple[Rule, ...]

    def rules_in_words(self) -> str:
        return "; ".join(MEANINGS[rule] for rule in self.rules)


@dataclass(frozen=True)
class ControlChart:
    """Errors in time order. The limits are ± `warning` and ± `action`: multiples of `sep`, the held-out error."""

    sep: float
    warning: float
    action: float
    points: tuple[ChartPoint, ...]


@dataclass(frozen=True)
class Level:
    """One concentration of an accuracy profile. Fields that end in `_percent` are relative to `reference`.

    `low` and `high` are the tolerance interval of a result; `low_percent` and `high_percent` are that of its error.
    """

    name: str
    series: int
    readings: int
    reference: float
    mean: float
    bias: float
    repeatability: float
    intermediate_precision: float
    low: float
    high: float
    bias_percent: float
    recovery_percent: float
    repeatability_percent: float
    intermediate_precision_percent: float
    low_percent: float
    high_percent: float
    accepted: bool


@dataclass(frozen=True)
class Linearity:
    """The line of prediction on reference, over the readings of every level."""

    slope: float
    intercept: float
    r2: float


@dataclass(frozen=True)
class Criteria:
    """With this `confidence`, a share `content` of results must lie within `tolerance_percent` of the reference."""

    content: float = 0.667
    confidence: float = 0.90
    tolerance_percent: float = 20


@dataclass(frozen=True)
class AccuracyProfile:
    """An accuracy profile, its levels in rising order. `lloq` and `uloq` are None if no level is accepted.

    `lod` and `loq` are ICH Q2's detection and quantitation limits, from the blanks and the slope of `linearity`.
    """

    criteria: Criteria
    levels: tuple[Level, ...]
    blanks: int
    lod: float | None
    loq: float | None
    lloq: float | None
    uloq: float | None
    linearity: Linearity | None


@dataclass(frozen=True, eq=False)
class TargetResult:
    """The validation of one target.

    `figures` and `tests` cover all readings with values, `good` those marked good, and `unseen` those not in training.
    `verdict` is the findings as sentences, and `passed` is true if they name no fault. The control chart does not
    affect `passed`, since a long one breaks a rule by chance.
    """

    name: str
    unit: str | None
    verdict: str
    passed: bool
    held_out_rmse: float
    figures: Figures
    good: Figures | None
    unseen: Figures | None
    tests: SignificanceTests
    acceptance: Acceptance | None
    points: Points
    chart: ControlChart | None
    profile: AccuracyProfile | None


@dataclass(frozen=True)
class ClassResult:
    """The validation of a classifier.

    `confusion` counts samples by true class, then by likeliest class, both in the order of `labels`. `unknown` is the
    share of their readings called unknown. Samples of a class that the model lacks count only in `foreign`, and
    `foreign_unknown` is that share for them.
    """

    name: str
    verdict: str
    labels: tuple[str, ...]
    samples: int
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    confusion: tuple[tuple[int, ...], ...]
    unknown: float | None
    foreign: int
    foreign_unknown: float | None


@dataclass(frozen=True, eq=False)
class Validation:
    """The validation of a model on one table. Every count but `samples` is of readings.

    `flagged` is the share that is not good. `notes` are sentences to show beside the results.
    """

    model: str
    readings: int
    samples: int
    good: int
    uncertain: int
    bad: int
    flagged: float
    reasons: dict[str, int]
    in_training: int
    notes: tuple[str, ...]
    targets: tuple[TargetResult, ...]
    classes: ClassResult | None
