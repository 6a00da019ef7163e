"""Choosing the maps on held-out pairs, and setting the new instrument's limits and intervals from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from milkwatch.monitor.guards import GUARDS, charged
from milkwatch.monitor.intervals import COVERAGE, Intervals, distance
from milkwatch.monitor.limits import limit
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.transfer.pairs import Pairs
from milkwatch.transfer.scoring import PREDICTIONS, Outputs, Parent, Trial, predictions
from milkwatch.transfer.standardisation import Filters, Setting, settings
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import LARGEST

AVERAGED = 5  # the best settings, whose mean is steadier than the winner on so few samples
ODD = 5  # a pair with this many times the usual misfit is not one sample measured soundly twice
TAIL = (1 + COVERAGE) / 2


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
            added = self.intervals.half_widths(distance(outputs, self.limits))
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
    seen = model.run(trial.mapped([watched]))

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
        leeway=_leeway(model, trial.mapped(chosen), len(wanted)),
        shrink=_shrink(model, reference, seen) if count else np.empty(0),
        intervals=_intervals(after[:, :count], distance(seen, limits), len(wanted)),
        before=predictions(model.run(trial.x)) - wanted[samples],
        after=after,
    )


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


def _intervals(errors: Floats, distances: Floats, samples: int) -> Intervals:
    """Student's bound: a few pairs can give a spread, but neither a 95th percentile nor a rate of growth."""
    spread = np.sqrt(np.mean(errors**2 / (1 + distances[:, None]), axis=0))
    return Intervals(stdtrit(samples - 1, TAIL) * spread, np.ones(errors.shape[1]))
