"""From a data set and a recipe to a fitted calibration: predictions, their intervals and a monitor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from milkwatch.affine import Affine
from milkwatch.arrays import Array
from milkwatch.blend import Blend, predict
from milkwatch.classification.identification import Identification, identify
from milkwatch.classification.search import Classification
from milkwatch.dataset import Dataset, Mask
from milkwatch.departure import Departure, stand_in
from milkwatch.floors import Floors
from milkwatch.folds import folds, with_duplicates_joined
from milkwatch.guards import charged, charges
from milkwatch.intervals import Intervals
from milkwatch.monitor import Monitor
from milkwatch.parallel import Progress
from milkwatch.recipe import Recipe
from milkwatch.screening import Exclusion, without
from milkwatch.search import Fixed
from milkwatch.steps import Step
from milkwatch.steps.base import Scales
from milkwatch.validation import Outcome, attempts
from milkwatch.views import Chain, projected
from milkwatch_edge.axis import Floats
from milkwatch_edge.errors import InputError
from milkwatch_edge.verdict import LARGEST, refusals

FEWEST_SAMPLES = 10
# The other columns of `predict`, and the other fields of the daemon's flat messages.
RESERVED = (
    "sample",
    "t2",
    "t2_limit",
    "q",
    "q_limit",
    "quality",
    "reasons",
    "bands",
    "detail",
    "time",
    "expires",
    "heartbeat",
)
LEAST_GAIN = 3.84  # n log(the mean's squared error / the model's) must pass chi-squared at 95%


@dataclass(frozen=True, eq=False)
class Calibration:
    """`data` is as given, less dropped targets. `trusted` is its `y` with screened references blank.

    `held_out` [rows, targets] holds predictions from searches that never saw the row, NaN for an unusable spectrum.
    The blends and the monitor take spectra that have been through `window`, which leaves the recipe's ranges.
    The guards `floors` and `departure` are None where no pipeline needs them.
    `recipe` is the one that the search ended on: it fits the same blends again without searching.
    """

    data: Dataset
    recipe: Recipe
    window: Step
    blends: list[Blend]
    monitor: Monitor
    floors: Floors | None
    departure: Departure | None
    intervals: Intervals
    exclusions: list[Exclusion]
    trusted: Floats
    held_out: Floats
    folds: int
    tried: list[list[tuple[str, float]]]
    identification: Identification | None

    def outputs(
        self,
        x: Array,
        predictor: Callable[[list[Blend], Array, Scales], Array] = predict,
        projector: Callable[[Chain, Affine, Array, Scales], Array] = projected,
    ) -> dict[str, Array]:
        """The model file's outputs for raw spectra. The compiler passes functions that fold the steps."""
        x, scales, ratios = self.window.apply(x), Scales(), []
        outputs, (t2_limit, q_limit) = self.monitor.statistics(x), self.monitor.limits.tolist()
        if self.blends:
            outputs["values"] = predictor(self.blends, x, scales)
        if self.identification:
            outputs |= self.identification.outputs(
                x, lambda steps, onto, x: projector(steps, onto, x, scales)
            )
        if self.floors:
            ratios.append(self.floors.ratios(scales))
        if self.departure:
            ratios.append(self.departure.ratios(x, outputs["values"]))
        outputs = charged(outputs, ratios, q_limit)
        if self.blends:
            half = self.intervals.half_widths(outputs["t2"] / t2_limit + outputs["q"] / q_limit)
            outputs |= {"low": outputs["values"] - half, "high": outputs["values"] + half}
        return outputs


def calibrate(given: Dataset, recipe: Recipe, progress: Progress | None = None) -> Calibration:
    with threadpool_limits(1):  # BLAS rounds differently on each number of threads
        return _calibrate(given, recipe, progress)


def prepared(given: Dataset, count: int, seed: int) -> tuple[Dataset, list[Exclusion], list[Mask]]:
    """The usable rows with their repeats marked, the rows that are not usable, and `count` outer folds."""
    _check_names((*given.targets, *([given.classes.name] if given.classes else [])))
    unusable = [Exclusion(row, None, str(verdict.detail)) for row, verdict in refusals(given.x).items()]
    data = without(given, unusable)[0]
    _check(data)
    data = with_duplicates_joined(data)
    splits = folds(data, count, seed)
    _check(data, splits)
    return data, unusable, splits


def _calibrate(given: Dataset, recipe: Recipe, progress: Progress | None) -> Calibration:
    data, unusable, splits = prepared(given, recipe.folds, recipe.seed)
    window, rows = recipe.window(data), np.delete(np.arange(len(given)), [e.row for e in unusable])
    data = window.onto(data)
    final, *trials = attempts(recipe, data, [np.zeros(len(data), dtype=bool), *splits], progress)

    predicted, constants = np.empty(data.y.shape), np.empty((len(data), 2, len(data.targets)))
    for held, trial in zip(splits, trials, strict=True):
        predicted[held], constants[held] = trial.predicted, trial.constants
    clean, sound = without(data, final.exclusions)
    kept = _predictable(clean, predicted[sound], constants[sound], recipe)
    clean, blends = clean.only(kept), [final.blends[target] for target in kept]

    sound_splits = [held[sound] for held in splits if held[sound].any()]
    identification = None
    ended: dict[str, object] = {"search": Fixed.of(clean.targets, blends), "classification": None}
    if clean.classes:
        settings = recipe.classification or Classification()
        identification = identify(
            replace(clean, seed=recipe.seed), settings, sound_splits, recipe.monitor.confidence, progress
        )
        _check_identifiable(identification, recipe)
        ended["classification"] = settings.pinned(identification.chosen)

    if progress:
        progress("Fitting the monitor", 0, 1)
    monitor = recipe.monitor.fit(
        clean if kept else replace(clean, y=clean.strata().astype(float)), sound_splits
    )
    chains = [m.steps for blend in blends for m in blend] + ([identification.steps] if identification else [])
    floors, departure = Floors.of(chains, clean, sound_splits, recipe.monitor.confidence), None
    if not all(member.linear for blend in blends for member in blend):
        departures = _departures(data, splits, trials, kept)[sound]
        errors = predicted[sound][:, kept] - clean.y
        departure = Departure.of(blends, clean, departures, errors, recipe.monitor.confidence)
    owed = sum(charges(guard.held_out).sum(axis=1) for guard in (floors, departure) if guard)
    monitor = replace(monitor, held_out=monitor.held_out + np.outer(owed, [0, monitor.limits[1]]))
    # Screened references count here: nothing proves that they, and not the model, were wrong.
    residuals = (predicted - data.y)[sound][:, kept]
    intervals = Intervals.of(residuals, monitor.held_out @ (1 / monitor.limits), _samples(clean))

    exclusions = unusable + [
        Exclusion(int(rows[e.row]), e.target, e.reason)
        for e in final.exclusions
        if e.target in (None, *clean.targets)
    ]
    trusted, held_out = np.full((2, len(given), len(kept)), np.nan)
    trusted[rows[sound]], held_out[rows] = clean.y, predicted[:, kept]
    return Calibration(
        data=given.only(kept),
        recipe=recipe.model_copy(update=ended),
        window=window,
        blends=blends,
        monitor=monitor,
        floors=floors,
        departure=departure,
        intervals=intervals,
        exclusions=sorted(exclusions, key=lambda exclusion: exclusion.row),
        trusted=trusted,
        held_out=held_out,
        folds=len(splits),
        tried=[final.tried[target] for target in kept],
        identification=identification,
    )


def _departures(data: Dataset, splits: list[Mask], trials: list[Outcome], targets: list[int]) -> Floats:
    """[rows, targets]: each held-out prediction less that of a stand-in which has not seen the row either."""
    departures = np.empty((len(data), len(targets)))
    for held, trial in zip(splits, trials, strict=True):
        line, _ = stand_in([trial.blends[j] for j in targets], without(data.take(~held), trial.exclusions)[0])
        departures[held] = trial.predicted[:, targets] - line(data.x[held])
    return departures


def _samples(data: Dataset) -> list[int]:
    return [len(np.unique(data.samples[~np.isnan(y)])) for y in data.y.T]


def _check_names(targets: tuple[str, ...]) -> None:
    taken = [
        *RESERVED,
        *(name + suffix for name in targets for suffix in ("", "_low", "_high", "_probability")),
    ]
    for name in targets:
        if taken.count(name) > 1:
            raise InputError(
                f"a target cannot be called {name!r}: results already have such a field; rename it"
            )
        if not 0 < len(name) <= 100:
            raise InputError(f"the target {name[:40]!r} needs a name of 1 to 100 characters")


def _check(data: Dataset, splits: list[Mask] | None = None) -> None:
    """Refuse data on which no validation could mean anything."""
    for name, y, samples in zip(data.targets, data.y.T, _samples(data), strict=True):
        known = ~np.isnan(y)
        if samples < FEWEST_SAMPLES:
            raise InputError(
                f"{name!r} has {samples} distinct samples with a reference and a usable spectrum "
                "(replicates and identical spectra count once); "
                f"a calibration needs at least {FEWEST_SAMPLES}, and 50 or more to be useful"
            )
        if np.abs(y[known]).max() >= LARGEST:
            raise InputError(f"{name!r} has a value beyond {LARGEST:g}; leave a missing reference blank")
        if np.ptp(y[known]) == 0:
            raise InputError(
                f"{name!r} is {y[known][0]:g} in every row; calibrate on samples in which it varies"
            )
        for held in splits or ():
            if len(np.unique(data.samples[known & ~held])) < FEWEST_SAMPLES // 2:
                raise InputError(f"nearly all references of {name!r} are in one group; use smaller groups")
    if splits and len(np.unique(data.groups)) < 3:
        raise InputError(
            f"validation needs at least 3 groups, and the rows form {len(np.unique(data.groups))}"
        )


def _check_identifiable(identification: Identification, recipe: Recipe) -> None:
    """Balanced accuracy must pass that of guessing by more than chance would, at 95%."""
    classes = identification.classes
    guess, sizes = 1 / len(classes.labels), np.sum(classes.confusion, axis=1).clip(1)
    chance = guess + 1.645 * guess * np.sqrt(guess * (1 - guess) * np.sum(1 / sizes))
    if classes.balanced_accuracy <= chance and recipe.unpredictable != "keep":
        raise InputError(
            f"on held-out samples, the spectra tell the classes of {classes.name!r} apart no better than guessing; "
            "check that the labels and the spectra belong to the same samples"
        )


def _predictable(data: Dataset, predicted: Floats, constants: Floats, recipe: Recipe) -> list[int]:
    """The targets to go on with. `constants` [rows, 2, targets] is the mean and the median without each row's fold.

    A weak model must also beat the median in absolute error: a skewed target's few huge values can lower the
    squared error of a model that is worse than a constant for nearly every sample.
    """
    model, mean = (
        np.nansum((guess - data.y) ** 2, axis=0) + 1e-300 for guess in (predicted, constants[:, 0])
    )
    closer = np.nansum(np.abs(predicted - data.y) - np.abs(constants[:, 1] - data.y), axis=0) < 0
    useful = (_samples(data) * np.log(mean / model) >= LEAST_GAIN) & (closer | (model < mean / 2))
    if useful.all() or recipe.unpredictable == "keep":
        return list(range(len(useful)))
    if recipe.unpredictable == "drop" and useful.any():
        return np.flatnonzero(useful).tolist()
    named = ", ".join(repr(data.targets[j]) for j in np.flatnonzero(~useful))
    advice = ", or go on without it by --drop-unpredictable" if useful.any() else ""
    raise InputError(
        f"on held-out samples, the spectra predict {named} no better than a constant such as the mean does; "
        f"check that references and spectra belong to the same samples{advice}"
    )
