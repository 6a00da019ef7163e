"""Finding wrong references, by predicting each one from the other samples."""

from dataclasses import dataclass

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.views import Views
from milkwatch.search.default import signals
from milkwatch.steps import SNV, Autoscale, SavitzkyGolay
from milkwatch_edge.arrays import Floats, Mask

FEWEST_TO_SCREEN = 15  # samples: among fewer, none can be called unusual
FITTED_SAMPLES = 600
MOST_WRONG = 0.25  # the largest share of a target's references that can be called wrong
LARGEST_RELATIVE_ERROR = 0.6  # of the references' SD: a model with a larger error is too weak to reject one
ROUNDS = 8
NEAR = 0.25  # of the way from the median to an unusual reference
FILTERS = ((), (SavitzkyGolay(9, derivative=1), Autoscale()), (SavitzkyGolay(9, derivative=2), SNV()))


@dataclass(frozen=True, eq=False)
class Prediction:
    """Ridge regression's mean absolute `error`, and leave-one-out `values` [rows] with relative SDs `spread`."""

    error: float
    values: Floats
    spread: Floats


def robust_sd(values: Floats) -> float:
    """The SD that a normal distribution with this median absolute value has."""
    return float(1.4826 * np.median(np.abs(values)))


def leave_one_out(view: Dataset, trusted: Mask) -> Prediction:
    """Predict every row's only target by ridge regression on the `trusted` rows of other samples."""
    means = view.take(trusted).averaged().at_most(FITTED_SAMPLES)
    path = RidgePath(Principal(means.x), means.y[:, 0])
    setting = int(path.merit().argmax())
    predicted, variance = path.predict(view.x, setting)
    residuals, variances = (table[:, setting] for table in path.held_out)
    place = np.full(view.samples.max() + 1, -1)
    place[means.samples] = np.arange(len(means))
    in_training = place[view.samples] >= 0
    sample = place[view.samples[in_training]]
    # The sample's leave-one-out prediction, plus how this replicate differs from the sample's mean.
    predicted[in_training] += (means.y[:, 0] - residuals - path.predict(means.x, setting)[0])[sample]
    variance[in_training] = variances[sample]
    return Prediction(float(np.abs(residuals).mean()), predicted, np.sqrt(variance))


@dataclass(frozen=True)
class ReferenceCheck:
    """One target's references against their predictions, whose errors have a robust `sd`. Arrays are [rows]."""

    predicted: Floats
    sd: float
    wrong: Mask
    extreme: Mask  # far from the other references, and some view of the spectrum agrees
    extreme_in_raw: Mask  # the raw spectrum agrees


def check_references(data: Dataset, far: Mask, threshold: float) -> list[ReferenceCheck]:
    """Check each target. The rows whose spectra are `far` from the others are checked, but not trained on."""
    views = Views(data)
    processed = [views((*signal, *rest)).data for signal in signals(data.x, 256) for rest in FILTERS]
    return [_check([view.only([j]) for view in processed], far, threshold) for j in range(len(data.targets))]


class _References:
    """One target's references `y` [rows]. Their rounding and spread give `least_sd`, a floor on their errors' SD."""

    def __init__(self, y: Floats, far: Mask) -> None:
        self.y = y
        self.far = far
        self.known = ~np.isnan(y)
        self.median = np.median(y[self.known])
        self.offset = y - self.median
        self.spread = robust_sd(self.offset[self.known])
        self.least_sd = max(_resolution(y[self.known]) / 2, 1e-3 * self.spread, 1e-150)

    def reach(self, fit: Prediction) -> Floats:
        """How far the prediction goes from the median toward an unusual reference, as a share of the way."""
        unusual = np.abs(self.offset) > 3 * self.spread
        return 1 + (fit.values - self.y) / np.where(unusual, self.offset, np.nan)

    def confirmed(self, fit: Prediction) -> Mask:
        """The unusual references that the prediction comes near."""
        return np.abs(self.reach(fit) - 1) < NEAR

    def scores(self, fit: Prediction) -> Floats:
        """Each row's error in robust SDs."""
        usual = np.median(fit.spread)
        # A far spectrum's leverage would make any error look small.
        studentised = (self.y - fit.values) / np.where(self.far, 3 * usual, fit.spread)
        sd = max(robust_sd(studentised[self.known & ~self.far]), self.least_sd / usual)
        return np.abs(studentised) / sd

    def implausible(self) -> Mask:
        """The references far outside a narrow distribution, such as lactose with a slipped decimal."""
        usual = np.quantile(np.abs(self.offset[self.known]), 0.9)
        implausible: Mask = (np.abs(self.offset) > 5 * usual) & (0 < usual < abs(self.median) / 4)
        return implausible


def _check(views: list[Dataset], far: Mask, threshold: float) -> ReferenceCheck:
    """Fit without the references that look wrong, score every row again, and repeat until those stay the same.

    The first of `views` is the raw spectra.
    """
    y = views[0].y[:, 0]
    none = np.zeros(len(far), dtype=bool)
    known = ~np.isnan(y)
    if len(np.unique(views[0].samples[known & ~far])) < FEWEST_TO_SCREEN:
        return ReferenceCheck(predicted=y, sd=0.0, wrong=none, extreme=none, extreme_in_raw=none)
    references = _References(y, far)
    wrong = none
    # Samples with something that the rest lack, such as an additive, can be predicted only from each other.
    confirmed = far & references.confirmed(leave_one_out(views[0], known)) if far.any() else none
    # Wrong references hide each other by spoiling the fit, so the first round suspects more than it must.
    for repeat in range(ROUNDS):
        allowed = threshold if repeat else threshold / 2
        fits = [leave_one_out(view, known & ~far & ~wrong) for view in views]
        best = min(fits, key=lambda fit: fit.error)
        agreeing = [np.where(far, references.reach(fit) > NEAR, references.confirmed(fit)) for fit in fits]
        extreme = confirmed | np.any(agreeing, axis=0)
        scores = [references.scores(fit) for fit in fits if fit.error <= 1.5 * best.error]
        score = np.where(known & ~extreme, np.min(scores, axis=0), 0)
        before = wrong
        wrong = score > max(allowed, np.quantile(score[known], 1 - MOST_WRONG))
        if (wrong == before).all() or not wrong.any():
            break
    sd = max(robust_sd((y - best.values)[known]), references.least_sd)
    accurate = sd < LARGEST_RELATIVE_ERROR * np.std(y[known & ~wrong])
    wrong = wrong & (accurate | references.implausible())
    return ReferenceCheck(best.values, sd, wrong, extreme, extreme_in_raw=references.confirmed(fits[0]))


def _resolution(y: Floats) -> float:
    """The step to which the references seem to have been rounded, or 0 where they are a design's few levels."""
    levels = np.unique(y)
    return float(np.diff(levels).min()) if len(levels) > 10 else 0.0
