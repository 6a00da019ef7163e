"""Choosing the maps on held-out pairs, and setting the new instrument's limits and intervals from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from milkwatch.monitor.guards import GUARDS, with_guards, without_guards
from milkwatch.monitor.intervals import COVERAGE, Intervals, distance
from milkwatch.monitor.limits import limit
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.transfer.pairs import Pairs
from milkwatch.transfer.scoring import PREDICTIONS, Outputs, ParentModel, SettingScorer, predictions
from milkwatch.transfer.standardisation import Filters, Setting, settings
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Disturbances
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import LARGEST

AVERAGED = 5  # the best settings, whose mean is steadier than the winner on so few samples
LARGEST_MISFIT = 5  # times the usual: beyond it, a pair has a faulty scan or is two different samples
TAIL = (1 + COVERAGE) / 2


@dataclass(frozen=True, eq=False)
class Transfer:
    """A fitted transfer: two maps to the parent model's input, and the new limits and intervals.

    `predicting` may smooth away noise. `watching` never smooths, and feeds the monitor and every other output.
    `limits` is [T², Q]. The half-width combines the parent's, times `width_factors`, with the transfer's `intervals`.
    The parent's guards check the predicting map alone, with limits that are `guard_factors` times as wide.
    `disturbances` is the card's, with those limits, and SDs that allow for the watching map.
    `before` and `after` [scans, predictions] are the secondary's predictions minus the primary's, the latter held out.
    """

    pairs: Pairs
    predicting: Affine
    watching: Affine
    predicting_settings: list[Setting]
    watching_setting: Setting
    parent_q_limit: float
    limits: Floats
    guard_factors: Floats
    disturbances: Disturbances | None
    width_factors: Floats
    intervals: Intervals
    before: Floats
    after: Floats

    def outputs(self, x: Array, parent: Callable[[Array, Array], Sequence[Outputs]]) -> dict[str, Array]:
        """The new file's outputs. `parent` gives the old one's for each of two sets of spectra."""
        xp = namespace(x)
        predicted, watched = parent(self.predicting(x), self.watching(x))
        outputs = {name: (predicted if name in PREDICTIONS else watched)[name] for name in watched}
        if self.guard_factors.size:
            ratios = predicted[GUARDS] / xp.asarray(self.guard_factors)
            outputs = with_guards(
                without_guards(outputs, self.parent_q_limit), [ratios], float(self.limits[1])
            )
        if self.width_factors.size:
            inherited = (watched["high"] - watched["low"]) * xp.asarray(self.width_factors / 2)
            added = self.intervals.half_widths(distance(outputs, self.limits))
            half = xp.sqrt(inherited * inherited + added * added)
            outputs |= {"low": outputs["values"] - half, "high": outputs["values"] + half}
        return outputs


def fit(model: ParentModel, pairs: Pairs, onto: Affine) -> Transfer:
    """Fit the transfer. The primary's scans are on the model's axis, and `onto` puts the secondary's there."""
    filters = Filters(model.axis)
    pairs = _screened(model, filters, pairs, onto)
    scorer = SettingScorer(model, filters, pairs, onto)
    candidates = settings(model.axis.size)
    unsmoothed = [setting for setting in candidates if not setting.smoothing]
    watching = unsmoothed[int(np.argmin(np.log(scorer.misfits(unsmoothed)).mean(axis=1)))]
    held_out = without_guards(model.run_with_guards(scorer.mapped([watching])), model.card.limits.q)

    samples = pairs.secondary.samples
    errors = scorer.errors(candidates)
    losses = np.array([pairs.secondary.means(each**2) for each in errors])
    after = np.empty(errors.shape[1:])
    for held in pairs.folds():  # each sample's error comes from settings chosen on the other samples
        after[held[samples]] = errors[_best(model, losses[:, ~held])][:, held[samples]].mean(axis=0)
    _check(model, scorer.wanted, after)

    predicting = [candidates[i] for i in _best(model, losses)]
    standardiser = scorer.standardiser()
    limits = _limits(model, scorer.reference, held_out, len(pairs.names))
    targets = len(model.card.targets)
    guard_factors = _guard_factors(model, scorer.mapped(predicting), len(pairs.names))
    return Transfer(
        pairs=pairs,
        predicting=onto.then(standardiser.affine(predicting)),
        watching=onto.then(standardiser.affine([watching])),
        predicting_settings=predicting,
        watching_setting=watching,
        parent_q_limit=model.card.limits.q,
        limits=limits,
        guard_factors=guard_factors,
        disturbances=_disturbances(model, pairs, scorer.reference, held_out, guard_factors),
        width_factors=_width_factors(model, scorer.reference, held_out) if targets else np.empty(0),
        intervals=_intervals(after[:, :targets], distance(held_out, limits), len(pairs.names)),
        before=predictions(model.run(scorer.x)) - scorer.wanted[samples],
        after=after,
    )


def _screened(model: Model, filters: Filters, pairs: Pairs, onto: Affine) -> Pairs:
    """The pairs without those that no map fits, a quarter at most. One would spoil the map and inflate the limits."""
    plain = [each for each in settings(model.axis.size) if not each.smoothing and each.penalty == np.inf]
    parent_rmse = _parent_rmse(model)
    for _ in range(len(pairs.names) // 4):
        scorer = SettingScorer(model, filters, pairs, onto)
        spectral = np.sqrt(scorer.misfits(plain).min(axis=0))
        errors = np.abs(scorer.errors(plain)[..., : len(parent_rmse)]).min(axis=0)
        usual = np.maximum(np.median(errors, axis=0) / ndtri(0.75), parent_rmse)  # a robust SD
        scans = np.column_stack([spectral / np.median(spectral), errors / usual])
        misfits = pairs.secondary.means(scans).max(axis=1)
        if misfits.max() <= LARGEST_MISFIT:
            break
        worst = misfits == misfits.max()
        pairs = pairs.without(worst, "whose two spectra disagree far more than the others'")
    return pairs


def _parent_rmse(model: Model) -> Floats:
    return np.array([target.validation.rmse for target in model.card.targets])


def _best(model: Model, losses: Floats) -> Indices:
    """The indices of the best candidates, from their squared errors [candidates, samples, predictions].

    They rank by the product of the errors that the targets would have, with the class probabilities as one more.
    """
    targets, classes = np.split(losses.mean(axis=1), [len(model.card.targets)], axis=1)
    scores = np.log(targets + _parent_rmse(model) ** 2).sum(axis=1) + np.log(classes.sum(axis=1) + 1e-3)
    return np.argsort(scores, kind="stable")[:AVERAGED]


def _check(model: Model, wanted: Floats, after: Floats) -> None:
    """Refuse a transfer that predicts neither a target nor the classes better than the primary's mean does."""
    count = len(model.card.targets)
    errors = (after**2).mean(axis=0)
    spreads = wanted.var(axis=0, ddof=1)
    useful = [*(errors < spreads)[:count], errors[count:].sum() < spreads[count:].sum()]
    if not ((np.abs(after) < LARGEST / AVERAGED / 2).all() and any(useful)):
        raise InputError(
            "on held-out samples, the secondary's spectra give the primary's predictions no better than their mean "
            "does; check that each name is the same sample in both files, and that the samples span the model's range"
        )


def _limits(model: Model, reference: Outputs, held_out: Outputs, samples: int) -> Floats:
    """The new [T², Q] limits. Neither falls below the parent's, which rests on many more samples.

    T² mostly depends on the samples, and transfer samples are often extreme, so it rises only by what the map adds.
    """
    old = model.card.limits
    t2 = old.t2 * max(1, held_out["t2"].mean() / reference["t2"].mean())
    secondary_q, primary_q = (limit(each["q"], samples, old.confidence) for each in (held_out, reference))
    return np.array([t2, old.q + max(0, secondary_q - primary_q)])


def _guard_factors(model: ParentModel, mapped: Floats, samples: int) -> Floats:
    """How much to widen each guard's limit, at least 1, for held-out scans [scans, p] after the predicting map."""
    ratios = model.run_with_guards(mapped).get(GUARDS, mapped[:, :0])
    return np.sqrt([max(1, limit(column**2, samples, model.card.limits.confidence)) for column in ratios.T])


def _disturbances(
    model: Model, pairs: Pairs, reference: Outputs, held_out: Outputs, guard_factors: Floats
) -> Disturbances | None:
    """The parent's, for the new instrument. The first guards are those of the kinds that have a limit."""
    if not (old := model.card.disturbances):
        return None

    def sds(output: str, own: Sequence[float]) -> list[float]:
        added = held_out[output] - pairs.primary.means(reference[output])[pairs.secondary.samples]
        return list(map(float, np.sqrt(np.square(own) + np.mean(added**2, axis=0))))

    factors = iter(guard_factors.tolist())
    kinds = tuple(
        kind.model_copy(update={"sd": sd, "limit": kind.limit and kind.limit * next(factors)})
        for kind, sd in zip(old.kinds, sds("disturbances", [kind.sd for kind in old.kinds]), strict=True)
    )
    error_sds = tuple(sds("errors", old.error_sds)) if old.error_sds else ()
    return Disturbances(kinds=kinds, error_sds=error_sds, axis=old.axis)


def _width_factors(model: Model, reference: Outputs, held_out: Outputs) -> Floats:
    """How much to narrow the parent's intervals [targets], which it widens for a Q that is now ordinary."""
    usual, widened = (np.median(each["high"] - each["low"], axis=0) for each in (reference, held_out))
    least = 2 * ndtri(TAIL) * _parent_rmse(model)
    factors: Floats = np.minimum(1, np.maximum(usual, least) / widened)
    return factors


def _intervals(errors: Floats, distances: Floats, samples: int) -> Intervals:
    """The transfer's intervals, by Student's bound: a few pairs can give a spread, but no 95th percentile or growth."""
    spread = np.sqrt(np.mean(errors**2 / (1 + distances[:, None]), axis=0))
    return Intervals(stdtrit(samples - 1, TAIL) * spread, np.ones(errors.shape[1]))
