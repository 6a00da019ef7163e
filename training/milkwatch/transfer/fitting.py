"""Choosing the maps on held-out pairs, and setting the new instrument's limits and intervals from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from milkwatch.affine import Affine
from milkwatch.arrays import Array, namespace
from milkwatch.dataset import Mask
from milkwatch.guards import GUARDS, charged
from milkwatch.intervals import COVERAGE, Intervals
from milkwatch.monitor import limit
from milkwatch.transfer.pairs import Pairs
from milkwatch.transfer.parent import Parent
from milkwatch.transfer.standardisation import Filters, Setting, Standardiser, settings
from milkwatch_edge.axis import Floats, Indices
from milkwatch_edge.errors import InputError
from milkwatch_edge.model import Model
from milkwatch_edge.verdict import LARGEST

PREDICTIONS = ("values", "probabilities")
AVERAGED = 5  # the best settings, whose mean is steadier than the winner on so few samples
ODD = 5  # a pair with this many times the usual misfit is not one sample measured soundly twice
TAIL = (1 + COVERAGE) / 2

Outputs = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Transfer:
    """Two maps to the parent model's input. `predicting` may smooth away detail that would only be noise to the
    regression. `watching` never does, and feeds the monitor and every other output.

    `limits` is [T², Q]. The half-width joins the parent's times `shrink` with the transfer's own `intervals`.
    The parent's guards judge the predicting map too, with limits that are `leeway` [guards] times as wide.
    `before` and `after` [scans, predictions] are the secondary's predictions less the primary's, the latter held out.
    """

    pairs: Pairs
    predicting: Affine
    watching: Affine
    chosen: list[Setting]
    watched: Setting
    limits: Floats
    leeway: Floats
    shrink: Floats
    intervals: Intervals
    before: Floats
    after: Floats

    def outputs(self, x: Array, parent: Callable[[Array, Array], Sequence[Outputs]]) -> dict[str, Array]:
        """The new file's outputs. `parent` gives the old one's for each of two sets of spectra."""
        xp, (predicted, watched) = namespace(x), parent(self.predicting(x), self.watching(x))
        outputs = {name: (predicted if name in PREDICTIONS else watched)[name] for name in watched}
        if self.leeway.size:
            outputs = charged(outputs, [predicted[GUARDS] / xp.asarray(self.leeway)], float(self.limits[1]))
        if self.shrink.size:
            inherited = (watched["high"] - watched["low"]) * xp.asarray(self.shrink / 2)
            added = self.intervals.half_widths(_distance(outputs, self.limits))
            half = xp.sqrt(inherited * inherited + added * added)
            outputs |= {"low": outputs["values"] - half, "high": outputs["values"] + half}
        return outputs


def fit(model: Parent, pairs: Pairs, onto: Affine) -> Transfer:
    """The primary's scans are on the model's axis, and `onto` puts the secondary's there."""
    filters = Filters(model.axis)
    pairs = _screened(model, filters, pairs, onto)
    trial = Trial(model, filters, pairs, onto)
    candidates, samples = settings(model.axis.size), pairs.secondary.samples
    faithful = [setting for setting in candidates if not setting.smoothing]
    watched = faithful[int(np.argmin(np.log(trial.misfits(faithful)).mean(axis=1)))]
    seen = model.run(trial.held_out([watched], lambda x, _: x)[0])

    reference, wanted, errors = trial.reference, trial.wanted, trial.errors(candidates)
    losses = np.array([pairs.secondary.means(each**2) for each in errors])
    after = np.empty(errors.shape[1:])
    for held in pairs.folds():  # a sample has no say in the choice that it scores
        after[held[samples]] = errors[_best(model, losses[:, ~held])][:, held[samples]].mean(axis=0)
    _check(model, wanted, after)

    chosen, whole = [candidates[i] for i in _best(model, losses)], trial.standardiser()
    limits = _limits(model, reference, seen, len(wanted))
    count = len(model.card.targets)
    return Transfer(
        pairs=pairs,
        predicting=onto.then(whole.affine(chosen)),
        watching=onto.then(whole.affine([watched])),
        chosen=chosen,
        watched=watched,
        limits=limits,
        leeway=_leeway(model, trial.held_out(chosen, lambda x, _: x).mean(axis=0), len(wanted)),
        shrink=_shrink(model, reference, seen) if count else np.empty(0),
        intervals=_intervals(after[:, :count], _distance(seen, limits), len(wanted)),
        before=_predictions(model.run(trial.x)) - wanted[samples],
        after=after,
    )


class Trial:
    """Settings tried on the secondary's single scans, as the line will send them, with their sample held out."""

    def __init__(self, model: Model, filters: Filters, pairs: Pairs, onto: Affine) -> None:
        self._model, self._filters, self._pairs = model, filters, pairs
        self.x: Floats = onto(pairs.secondary.x)
        self._primary, self._secondary = pairs.primary.means(pairs.primary.x), pairs.secondary.means(self.x)
        self.reference = model.run(pairs.primary.x)
        self.wanted = pairs.primary.means(_predictions(self.reference))

    def standardiser(self, samples: Mask | slice = slice(None)) -> Standardiser:
        return Standardiser(self._filters, self._primary[samples], self._secondary[samples])

    def held_out(self, candidates: Sequence[Setting], measure: Callable[[Floats, int], Floats]) -> Floats:
        """[candidates, scans, ...]: `measure` of each scan's mapped spectra [candidates, p] and its sample."""
        samples = self._pairs.secondary.samples
        measured = {row: measure(mapped, samples[row]) for row, mapped in self._mapped(candidates)}
        return np.stack([measured[row] for row in range(len(samples))], axis=1)

    def errors(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans, predictions]: the predictions less the primary's, and huge where there is none."""
        errors = self.held_out(
            candidates, lambda x, sample: _predictions(self._model.run(x)) - self.wanted[sample]
        )
        return np.nan_to_num(errors, nan=LARGEST, posinf=LARGEST, neginf=LARGEST)

    def misfits(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans]: how far each is from the primary's spectrum, as the monitor measures distance.

        The difference is added to the mean spectrum, so a map gains nothing by making spectra look ordinary.
        """
        limits, mean = self._model.card.limits, self._primary.mean(axis=0)

        def misfit(mapped: Floats, sample: int) -> Floats:
            outputs = self._model.run(
                mean + np.outer([1, -1], mapped - self._primary[sample]).reshape(-1, mean.size)
            )
            both = _distance(outputs, np.array([limits.t2, limits.q])).reshape(2, -1)
            return np.asarray(np.nan_to_num(both.mean(axis=0), nan=LARGEST))

        return self.held_out(candidates, misfit)

    def _mapped(self, candidates: Sequence[Setting]) -> Iterator[tuple[int, Floats]]:
        for held in self._pairs.folds():
            standardiser = self.standardiser(~held)
            for row in np.flatnonzero(held[self._pairs.secondary.samples]).tolist():
                yield row, standardiser.apply(candidates, self.x[row : row + 1])[:, 0]


def _screened(model: Model, filters: Filters, pairs: Pairs, onto: Affine) -> Pairs:
    """Without the pairs, a quarter at most, that no map fits. One would spoil the map and blind the monitor."""
    plain = [
        setting for setting in settings(model.axis.size) if not setting.smoothing and setting.penalty > 1
    ]
    own = _own_errors(model)
    for _ in range(len(pairs.names) // 4):
        trial = Trial(model, filters, pairs, onto)
        spectral = np.sqrt(trial.misfits(plain).min(axis=0))
        errors = np.abs(trial.errors(plain)[..., : len(own)]).min(axis=0)
        usual = np.maximum(np.median(errors, axis=0) / ndtri(0.75), own)  # a robust SD
        scans = np.column_stack([spectral / np.median(spectral), errors / usual])
        misfits = pairs.secondary.means(scans).max(axis=1)
        if misfits.max() <= ODD:
            break
        pairs = pairs.without(
            misfits == misfits.max(), "whose two spectra disagree far more than the others'"
        )
    return pairs


def _own_errors(model: Model) -> Floats:
    return np.array([target.validation.rmse for target in model.card.targets])


def _predictions(outputs: Outputs) -> Floats:
    """[N, targets + classes]."""
    return np.column_stack([outputs[name] for name in PREDICTIONS if name in outputs])


def _distance(outputs: Outputs, limits: Floats) -> Array:
    return outputs["t2"] / float(limits[0]) + outputs["q"] / float(limits[1])


def _best(model: Model, losses: Floats) -> Indices:
    """From squared errors [candidates, samples, predictions]: by the product of the errors that the targets would
    then have, with the class probabilities as one more target."""
    own = _own_errors(model)
    means = losses.mean(axis=1)
    scores = np.log(means[:, : own.size] + own**2).sum(axis=1) + np.log(
        means[:, own.size :].sum(axis=1) + 1e-3
    )
    return np.argsort(scores, kind="stable")[:AVERAGED]


def _check(model: Model, wanted: Floats, after: Floats) -> None:
    count = len(model.card.targets)
    errors, spreads = (after**2).mean(axis=0), wanted.var(axis=0, ddof=1)
    useful = [*(errors < spreads)[:count], errors[count:].sum() < spreads[count:].sum()]
    if not ((np.abs(after) < LARGEST / AVERAGED / 2).all() and any(useful)):
        raise InputError(
            "on held-out samples, the secondary's spectra give the primary's predictions no better than their mean "
            "does; check that each name is the same sample in both files, and that the samples span the model's range"
        )


def _limits(model: Model, reference: Outputs, seen: Outputs, samples: int) -> Floats:
    """Neither falls below the parent's, which rests on many more samples.

    T² is mostly the samples' own, and transfer samples are often extreme, so it rises only by what the map adds.
    """
    old = model.card.limits
    t2 = old.t2 * max(1, seen["t2"].mean() / reference["t2"].mean())
    q = old.q + max(
        0, limit(seen["q"], samples, old.confidence) - limit(reference["q"], samples, old.confidence)
    )
    return np.array([t2, q])


def _leeway(model: Parent, mapped: Floats, samples: int) -> Floats:
    """From held-out scans [scans, p] as the predicting map leaves them. No guard gets stricter."""
    ratios = model.everything(mapped).get(GUARDS, mapped[:, :0])
    return np.sqrt([max(1, limit(column**2, samples, model.card.limits.confidence)) for column in ratios.T])


def _shrink(model: Model, reference: Outputs, seen: Outputs) -> Floats:
    """The parent widens its intervals for a Q that is now ordinary. This brings them back to their usual width."""
    usual, widened = (np.median(each["high"] - each["low"], axis=0) for each in (reference, seen))
    least = 2 * ndtri(TAIL) * _own_errors(model)
    shrink: Floats = np.minimum(1, np.maximum(usual, least) / widened)
    return shrink


def _intervals(errors: Floats, distance: Floats, samples: int) -> Intervals:
    """Student's bound: a few pairs can give a spread, but neither a 95th percentile nor a rate of growth."""
    spread = np.sqrt(np.mean(errors**2 / (1 + distance[:, None]), axis=0))
    return Intervals(stdtrit(samples - 1, TAIL) * spread, np.ones(errors.shape[1]))
