"""Finding broken spectra and grossly wrong references, while keeping samples that are merely extreme."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from milkwatch.dataset import Dataset, Mask
from milkwatch.folds import folds
from milkwatch.gram import Principal, RidgePath
from milkwatch.monitor import Monitoring
from milkwatch.search.evidence import signals
from milkwatch.section import Section
from milkwatch.steps import SNV, Autoscale, SavitzkyGolay
from milkwatch.views import Views
from milkwatch_edge.axis import Floats

FEWEST = 15  # samples: among fewer, none can be called unusual
MOST_WRONG = 0.25  # of a target's references: past that, the fault is not in a few of them
INFORMED = 0.6  # spectra whose error is more of the references' SD than this cannot contradict one
FITTED_SAMPLES = 600
ROUNDS = 8
FAR = 40  # times the median T² or Q
GAIN = 1.3  # a spectrum is too weak or too strong only beyond this factor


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
    literal: Mask  # ...even before it is normalised


class Screening(Section):
    """A reference is wrong when it is `threshold` SDs from what every good view of its spectrum predicts.

    With `monitor`, a spectrum also goes if it is beyond either of that monitor's limits when it is held out.
    """

    spectra: bool = True
    references: bool = True
    threshold: float = Field(default=5.0, ge=2)
    monitor: Monitoring | None = None

    def run(self, data: Dataset) -> list[Exclusion]:
        exclusions = self._faults(data)
        if self.monitor and len(np.unique(data.samples)) >= FEWEST:
            rest, kept = without(data, exclusions)
            monitor = self.monitor.fit(rest, folds(rest, 5, data.seed))
            for row, (t2, q) in zip(
                np.flatnonzero(kept).tolist(), monitor.held_out / monitor.limits, strict=True
            ):
                if max(t2, q) > 1:
                    exclusions.append(Exclusion(row, None, f"T² is {t2:.2g} and Q {q:.2g} times its limit"))
        return sorted(exclusions, key=lambda exclusion: exclusion.row)

    def _faults(self, data: Dataset) -> list[Exclusion]:
        if len(np.unique(data.samples)) < FEWEST or not (self.spectra or self.references):
            return []
        t2, q, rough = _distances(data.x)
        gains = self._gains(data)
        far = (np.maximum(t2, q) > FAR) | (gains != 1)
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
        dimmed = (gains != 1) & ~np.any([opinion.literal for opinion in opinions], axis=0)
        # No composition explains a spike or noise.
        broken = ((misshapen | misread) & ~genuine | misshapen & rough | dimmed) & self.spectra
        exclusions = [
            Exclusion(
                row,
                None,
                f"unlike the other spectra: T² is {t2[row]:.0f} and Q {q[row]:.0f} times their median"
                if gains[row] == 1
                else f"its signal is {gains[row]:.2g} times that of other spectra of its shape",
            )
            for row in np.flatnonzero(broken).tolist()
        ]
        for name, y, opinion in zip(data.targets, data.y.T, opinions, strict=True):
            for row in np.flatnonzero(opinion.wrong & ~broken & ~(far & genuine) & self.references).tolist():
                said = f"{opinion.predicted[row]:.4g} ± {2 * opinion.sd:.2g}"
                exclusions.append(
                    Exclusion(row, name, f"the reference is {y[row]:.4g}, but the spectrum says {said}")
                )
        return exclusions

    def _gains(self, data: Dataset) -> Floats:
        """The factor [rows] by which a spectrum of ordinary shape is too weak or too strong, or else 1.

        No reference contradicts such a spectrum, since the views that normalise cannot see its fault.
        """
        level = np.log(np.einsum("ij,ij->i", data.x, data.x)) / 2
        offset = level - np.median(level)
        trusted = np.abs(offset) <= max(2 * robust_sd(offset), np.log(GAIN) / 2)
        if trusted.all() or len(np.unique(data.samples[trusted])) < FEWEST // 2:
            return np.ones(len(data))
        shapes = data.x[:, :: -(-len(data.axis) // 256)] / np.exp(level)[:, None]
        _, predicted, spread = _held_out(replace(data, x=shapes, y=level[:, None]), trusted)
        excess = level - predicted
        odd = np.abs(excess) > np.maximum(self.threshold * robust_sd(excess / spread) * spread, np.log(GAIN))
        return np.where(odd & ~trusted & (np.maximum(*_distances(shapes)[:2]) < FAR / 4), np.exp(excess), 1)

    def _opinion(self, views: list[Dataset], far: Mask) -> _Opinion:
        """Fit without the suspects, judge every row again, and repeat until the suspects stay the same."""
        y, none = views[0].y[:, 0], np.zeros(len(far), dtype=bool)
        known = ~np.isnan(y)
        if len(np.unique(views[0].samples[known & ~far])) < FEWEST:
            return _Opinion(y, 0.0, none, none, none)
        offset = y - np.median(y[known])
        unusual = np.abs(offset) > 3 * robust_sd(offset[known])
        least = max(_resolution(y[known]) / 2, 1e-3 * robust_sd(offset[known]), 1e-150)

        def reach(predicted: Floats) -> Floats:
            """How far the prediction goes from the median toward the reference, as a share of the way."""
            return 1 + (predicted - y) / np.where(unusual, offset, np.nan)

        # Samples with something that the rest lack, such as an additive, can only vouch for each other.
        vouched = far & (np.abs(reach(_held_out(views[0], known)[1]) - 1) < 0.25) if far.any() else none
        wrong = none
        # Wrong references hide each other by spoiling the fit, so the first round suspects more than it must.
        for threshold in (self.threshold / 2, *[self.threshold] * (ROUNDS - 1)):
            raw, *others = (_held_out(view, known & ~far & ~wrong) for view in views)
            fits = sorted([raw, *others], key=lambda fit: fit[0])
            scores = []
            for error, predicted, spread in fits:
                if error <= 1.5 * fits[0][0]:
                    # A far spectrum's leverage would excuse any error.
                    studentised = (y - predicted) / np.where(far, 3 * np.median(spread), spread)
                    scores.append(
                        np.abs(studentised)
                        / max(robust_sd(studentised[known & ~far]), least / np.median(spread))
                    )
            reached = np.array([reach(predicted) for _, predicted, _ in fits])
            extreme = vouched | np.where(far, reached > 0.25, np.abs(reached - 1) < 0.25).any(axis=0)
            score = np.where(known & ~extreme, np.min(scores, axis=0), 0)
            before, wrong = wrong, score > max(threshold, np.quantile(score[known], 1 - MOST_WRONG))
            if (wrong == before).all() or not wrong.any():
                break
        sd = max(robust_sd((y - fits[0][1])[known]), least)
        informed = sd < INFORMED * np.std(y[known & ~wrong])
        # However weak the spectra are, a tight target such as lactose has no tail in which a slipped decimal fits.
        usual = np.quantile(np.abs(offset[known]), 0.9)
        absurd = (np.abs(offset) > 5 * usual) & (0 < usual < abs(np.median(y[known])) / 4)
        literal = np.abs(reach(raw[1]) - 1) < 0.25
        return _Opinion(fits[0][1], sd, wrong & (informed | absurd), extreme, literal)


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


def _quietened(x: Floats) -> Floats:
    """The spectra with noisy channels scaled down to the typical noise, so that they hide no fault elsewhere."""
    if x.shape[1] < 16:
        return x
    bends = np.diff(x[:: len(x) // 300 + 1], 4, axis=1)
    noise = np.pad(np.median(np.abs(bends - np.median(bends, axis=0)), axis=0), 2, mode="edge")
    typical = 2 * np.median(noise)
    quietened: Floats = x * (typical / np.maximum(noise, typical)) if typical else x
    return quietened


def _distances(x: Floats) -> tuple[Floats, Floats, Mask]:
    """T² and Q over their medians, from a PCA of the most ordinary three quarters, which no fault can bend.

    The mask marks residuals as rough as noise, whose second differences have six times its sum of squares.
    """
    x = _quietened(x)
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
    bends = np.diff(centred - scores @ principal.loadings(count).T, 2, axis=1)
    rough = (np.einsum("ij,ij->i", bends, bends) > 4 * q) & (x.shape[1] >= 16)
    return t2 / (np.median(t2) or 1), q / (np.median(q) or 1), rough
