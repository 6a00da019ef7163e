"""Whether each reference is what the other samples' spectra say it should be."""

from dataclasses import dataclass

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.views import Views
from milkwatch.search.default import signals
from milkwatch.steps import SNV, Autoscale, SavitzkyGolay
from milkwatch_edge.arrays import Floats, Mask

FEWEST = 15  # samples: among fewer, none can be called unusual
FITTED_SAMPLES = 600
MOST_WRONG = 0.25  # of a target's references: past that, the fault is not in a few of them
INFORMED = 0.6  # spectra whose error is more of the references' SD than this cannot contradict one
ROUNDS = 8
NEAR = 0.25  # of the way from the median to an unusual reference
FILTERS = ((), (SavitzkyGolay(9, 2, 1), Autoscale()), (SavitzkyGolay(9, 2, 2), SNV()))


@dataclass(frozen=True, eq=False)
class Prediction:
    """A ridge fit's typical `error`, and each row's `values` and relative SD `spread` with its own sample left out."""

    error: float
    values: Floats
    spread: Floats


def robust_sd(values: Floats) -> float:
    """The SD that a normal distribution with this median absolute value has."""
    return float(1.4826 * np.median(np.abs(values)))


def held_out(view: Dataset, trusted: Mask) -> Prediction:
    means = view.take(trusted).averaged().at_most(FITTED_SAMPLES)
    path = RidgePath(Principal(means.x), means.y[:, 0])
    setting = int(path.merit().argmax())
    predicted, variance = path.predict(view.x, setting)
    residuals, variances = (table[:, setting] for table in path.held_out)
    place = np.full(view.samples.max() + 1, -1)
    place[means.samples] = np.arange(len(means))
    inside = place[view.samples] >= 0
    own = place[view.samples[inside]]
    # The sample's leave-one-out prediction, plus how this replicate differs from the sample's mean.
    predicted[inside] += (means.y[:, 0] - residuals - path.predict(means.x, setting)[0])[own]
    variance[inside] = variances[own]
    return Prediction(float(np.abs(residuals).mean()), predicted, np.sqrt(variance))


@dataclass(frozen=True)
class Opinion:
    """What the other samples' spectra say of one target's references: all arrays are [rows], NaN where blank."""

    predicted: Floats
    sd: float
    wrong: Mask
    extreme: Mask  # far from the other references, and the spectrum agrees
    literal: Mask  # ...even before it is normalised


def opinions(data: Dataset, far: Mask, threshold: float) -> list[Opinion]:
    """One for each target. The spectra that are `far` from the others are judged, but not learned from."""
    views = Views(data)
    seen = [views((*signal, *rest)).data for signal in signals(data.x, 256) for rest in FILTERS]
    return [_opinion([view.only([j]) for view in seen], far, threshold) for j in range(len(data.targets))]


class _References:
    """One target's references `y` [rows]. `least` is the smallest SD that an error of theirs can be taken to have."""

    def __init__(self, y: Floats, far: Mask) -> None:
        self.y, self.far, self.known = y, far, ~np.isnan(y)
        self.median = np.median(y[self.known])
        self.offset = y - self.median
        self.spread = robust_sd(self.offset[self.known])
        self.least = max(_resolution(y[self.known]) / 2, 1e-3 * self.spread, 1e-150)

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
        # A far spectrum's leverage would excuse any error.
        studentised = (self.y - fit.values) / np.where(self.far, 3 * usual, fit.spread)
        sd = max(robust_sd(studentised[self.known & ~self.far]), self.least / usual)
        return np.abs(studentised) / sd

    def absurd(self) -> Mask:
        """However weak the spectra are, a tight target such as lactose has no tail in which a slipped decimal fits."""
        usual = np.quantile(np.abs(self.offset[self.known]), 0.9)
        absurd: Mask = (np.abs(self.offset) > 5 * usual) & (0 < usual < abs(self.median) / 4)
        return absurd


def _opinion(views: list[Dataset], far: Mask, threshold: float) -> Opinion:
    """Fit without the suspects, judge every row again, and repeat until the suspects stay the same.

    The first of `views` is the raw spectra.
    """
    y, none = views[0].y[:, 0], np.zeros(len(far), dtype=bool)
    known = ~np.isnan(y)
    if len(np.unique(views[0].samples[known & ~far])) < FEWEST:
        return Opinion(y, 0.0, none, none, none)
    references, wrong = _References(y, far), none
    # Samples with something that the rest lack, such as an additive, can only vouch for each other.
    vouched = far & references.confirmed(held_out(views[0], known)) if far.any() else none
    # Wrong references hide each other by spoiling the fit, so the first round suspects more than it must.
    for allowed in (threshold / 2, *[threshold] * (ROUNDS - 1)):
        fits = [held_out(view, known & ~far & ~wrong) for view in views]
        best = min(fits, key=lambda fit: fit.error)
        agreeing = [np.where(far, references.reach(fit) > NEAR, references.confirmed(fit)) for fit in fits]
        extreme = vouched | np.any(agreeing, axis=0)
        scores = [references.scores(fit) for fit in fits if fit.error <= 1.5 * best.error]
        score = np.where(known & ~extreme, np.min(scores, axis=0), 0)
        before, wrong = wrong, score > max(allowed, np.quantile(score[known], 1 - MOST_WRONG))
        if (wrong == before).all() or not wrong.any():
            break
    sd = max(robust_sd((y - best.values)[known]), references.least)
    informed = sd < INFORMED * np.std(y[known & ~wrong])
    return Opinion(
        best.values, sd, wrong & (informed | references.absurd()), extreme, references.confirmed(fits[0])
    )


def _resolution(y: Floats) -> float:
    """The step to which the references seem to have been rounded, or 0 where they are a design's few levels."""
    levels = np.unique(y)
    return float(np.diff(levels).min()) if len(levels) > 10 else 0.0
