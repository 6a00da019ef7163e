"""Finding broken spectra and grossly wrong references, while keeping samples that are merely extreme."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from milkwatch.dataset import Dataset, Mask
from milkwatch.gram import Principal, RidgePath
from milkwatch.search.base import Section
from milkwatch.search.evidence import signals
from milkwatch.steps import SNV, Autoscale, SavitzkyGolay
from milkwatch.views import Views
from milkwatch_edge.axis import Floats

FEWEST = 15  # samples: among fewer, none can be called unusual
MOST_WRONG = 0.25  # of a target's references: past that, the fault is not in a few of them
INFORMED = 0.6  # spectra whose error is more of the references' SD than this cannot contradict one
FITTED_SAMPLES = 600
ROUNDS = 8
FAR = 40  # times the median T² or Q


@dataclass(frozen=True)
class Exclusion:
    """A row left out: for one target, or altogether where `target` is None."""

    row: int
    target: str | None
    reason: str


def robust_sd(values: Floats) -> float:
    """The SD that a normal distribution with this median absolute value has."""
    return float(1.4826 * np.median(np.abs(values)))


def without(data: Dataset, exclusions: list[Exclusion]) -> tuple[Dataset, Mask]:
    """The data with wrong references blank and broken spectra dropped, and which rows remain."""
    y, kept = data.y.copy(), np.ones(len(data), dtype=bool)
    for exclusion in exclusions:
        if exclusion.target is None:
            kept[exclusion.row] = False
        elif exclusion.target in data.targets:
            y[exclusion.row, data.targets.index(exclusion.target)] = np.nan
    cleaned = replace(data, y=y)
    return cleaned if kept.all() else cleaned.take(kept), kept


@dataclass(frozen=True)
class _Opinion:
    """What the other samples' spectra say of one target's references: all arrays are [rows], NaN where blank."""

    predicted: Floats
    sd: float
    wrong: Mask
    extreme: Mask  # far from the other references, and the spectrum agrees


class Screening(Section):
    """A reference is wrong when it is `threshold` SDs from what every good view of its spectrum predicts."""

    spectra: bool = True
    references: bool = True
    threshold: float = Field(default=5.0, ge=2)

    def run(self, data: Dataset) -> list[Exclusion]:
        if len(np.unique(data.samples)) < FEWEST or not (self.spectra or self.references):
            return []
        t2, q = _distances(data.x)
        far = np.maximum(t2, q) > FAR
        views, filters = (
            Views(data),
            [(), (SavitzkyGolay(9, 2, 1), Autoscale()), (SavitzkyGolay(9, 2, 2), SNV())],
        )
        seen = [views((*signal, *rest)).data for signal in signals(data.x, 256) for rest in filters]
        opinions = [self._opinion([view.only([j]) for view in seen], far) for j in range(len(data.targets))]
        genuine = np.any([opinion.extreme for opinion in opinions], axis=0)
        # A mixture of what the others contain is far in Q only as much as in T², however extreme it is.
        misshapen = q > FAR * np.maximum(t2, 1)
        misread = far & np.any([opinion.wrong for opinion in opinions], axis=0)
        broken = (misshapen | misread) & ~genuine & self.spectra
        exclusions = [
            Exclusion(
                row,
                None,
                f"unlike the other spectra: T² is {t2[row]:.0f} and Q {q[row]:.0f} times their median",
            )
            for row in np.flatnonzero(broken).tolist()
        ]
        for name, y, opinion in zip(data.targets, data.y.T, opinions, strict=True):
            for row in np.flatnonzero(opinion.wrong & ~broken & ~(far & genuine) & self.references).tolist():
                said = f"{opinion.predicted[row]:.4g} ± {2 * opinion.sd:.2g}"
                exclusions.append(
                    Exclusion(row, name, f"the reference is {y[row]:.4g}, but the spectrum says {said}")
                )
        return sorted(exclusions, key=lambda exclusion: exclusion.row)

    def _opinion(self, views: list[Dataset], far: Mask) -> _Opinion:
        """Fit without the suspects, judge every row again, and repeat until the suspects stay the same."""
        y, none = views[0].y[:, 0], np.zeros(len(far), dtype=bool)
        known = ~np.isnan(y)
        if len(np.unique(views[0].samples[known & ~far])) < FEWEST:
            return _Opinion(y, 0.0, none, none)
        offset = y - np.median(y[known])
        unusual = np.abs(offset) > 3 * robust_sd(offset[known])
        least = max(_resolution(y[known]) / 2, 1e-3 * robust_sd(offset[known]), 1e-150)
        wrong = none
        for _ in range(ROUNDS):
            fits = sorted((_held_out(view, known & ~far & ~wrong) for view in views), key=lambda fit: fit[0])
            scores = []
            for error, predicted, spread in fits:
                if error <= 1.5 * fits[0][0]:
                    # A far spectrum's leverage would excuse any error.
                    studentised = (y - predicted) / np.where(far, 3 * np.median(spread), spread)
                    scores.append(
                        np.abs(studentised)
                        / max(robust_sd(studentised[known & ~far]), least / np.median(spread))
                    )
            with np.errstate(divide="ignore", invalid="ignore"):
                reach = np.array([1 + (predicted - y) / offset for _, predicted, _ in fits])
            extreme = unusual & np.where(far, reach > 0.25, np.abs(reach - 1) < 0.25).any(axis=0)
            score = np.where(known & ~extreme, np.min(scores, axis=0), 0)
            before, wrong = wrong, score > max(self.threshold, np.quantile(score[known], 1 - MOST_WRONG))
            if (wrong == before).all():
                break
        sd = max(robust_sd((y - fits[0][1])[known]), least)
        informed = sd < INFORMED * np.std(y[known & ~wrong])
        return _Opinion(fits[0][1], sd, wrong & informed, extreme)


def _resolution(y: Floats) -> float:
    """The step to which the references seem to have been rounded, or 0 where they are a design's few levels."""
    levels = np.unique(y)
    return float(np.diff(levels).min()) if len(levels) > 10 else 0.0


def _held_out(view: Dataset, trusted: Mask) -> tuple[float, Floats, Floats]:
    """A ridge fit's typical error, and each row's prediction and relative SD with its own sample left out."""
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
    return float(np.abs(residuals).mean()), predicted, np.sqrt(variance)


def _distances(x: Floats) -> tuple[Floats, Floats]:
    """T² and Q over their medians, from a PCA of the most ordinary three quarters, which no fault can bend."""
    centred = x - np.median(x[:: len(x) // 1000 + 1], axis=0)
    steps = np.diff(centred, axis=1)
    t2, q = np.einsum("ij,ij->i", centred, centred), np.einsum("ij,ij->i", steps, steps)
    for _ in range(2):
        distance = np.maximum(t2 / (np.median(t2) or 1), q / (np.median(q) or 1))
        ordinary = np.flatnonzero(distance <= np.quantile(distance, 0.75))
        principal = Principal(x[ordinary[:: len(ordinary) // 300 + 1]])
        count = max(1, min(10, len(ordinary) // 6, len(principal.squares) // 2))
        centred = x - principal.mean
        scores, total = centred @ principal.loadings(count), np.einsum("ij,ij->i", centred, centred)
        t2 = (scores**2 / principal.squares[:count]).sum(axis=1)
        q = np.maximum(total - (scores**2).sum(axis=1), 1e-10 * np.median(total))
    return t2 / (np.median(t2) or 1), q / (np.median(q) or 1)
