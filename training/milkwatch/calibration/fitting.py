"""From a data set and a recipe to a fitted calibration: predictions, their intervals and a monitor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from milkwatch.calibration.adequacy import check_data, check_identifiable, check_names, predictable
from milkwatch.calibration.cross_validation import Validation
from milkwatch.calibration.recipe import Recipe
from milkwatch.classification.identification import Identification, identify
from milkwatch.classification.search import Classification
from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds, with_duplicates_joined
from milkwatch.monitor.guards import Departure, Floors, charged, charges
from milkwatch.monitor.intervals import Intervals, distance
from milkwatch.monitor.limits import Monitor, Monitoring
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.numerics.parallel import Progress
from milkwatch.pipelines.blend import Blend, predict
from milkwatch.pipelines.views import Chain, projected
from milkwatch.screening import Exclusion, without
from milkwatch.search import Fixed
from milkwatch.steps import Step
from milkwatch.steps.base import Scales
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.model.verdict import refusals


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
        outputs = self.monitor.statistics(x)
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
        outputs = charged(outputs, ratios, float(self.monitor.limits[1]))
        if self.blends:
            half = self.intervals.half_widths(distance(outputs, self.monitor.limits))
            outputs |= {"low": outputs["values"] - half, "high": outputs["values"] + half}
        return outputs


def calibrate(given: Dataset, recipe: Recipe, progress: Progress | None = None) -> Calibration:
    with threadpool_limits(1):  # BLAS rounds differently on each number of threads
        return _calibrate(given, recipe, progress)


def prepared(given: Dataset, count: int, seed: int) -> tuple[Dataset, list[Exclusion], list[Mask]]:
    """The usable rows with their repeats marked, the rows that are not usable, and `count` outer folds."""
    check_names((*given.targets, *([given.classes.name] if given.classes else [])))
    unusable = [Exclusion(row, None, str(verdict.detail)) for row, verdict in refusals(given.x).items()]
    data = without(given, unusable)[0]
    check_data(data)
    data = with_duplicates_joined(data)
    splits = folds(data, count, seed)
    check_data(data, splits)
    return data, unusable, splits


def _calibrate(given: Dataset, recipe: Recipe, progress: Progress | None) -> Calibration:
    data, unusable, splits = prepared(given, recipe.folds, recipe.seed)
    window = recipe.window(data)
    outer = Validation.of(recipe, window.onto(data), splits, progress)
    kept = predictable(outer, recipe)
    outer = outer.only(kept)
    identification, classification = _identified(outer, recipe, progress)

    if progress:
        progress("Fitting the monitor", 0, 1)
    monitor, floors, departure = _watched(outer, identification, recipe.monitor)
    # Screened references count here: nothing proves that they, and not the model, were wrong.
    residuals = (outer.predicted - outer.data.y)[outer.sound]
    intervals = Intervals.of(residuals, monitor.held_out @ (1 / monitor.limits), outer.clean.sample_counts())

    exclusions, trusted, held_out = _by_given_row(outer, unusable)
    search = Fixed.of(outer.data.targets, outer.final.blends)
    return Calibration(
        data=given.only(kept),
        recipe=recipe.model_copy(update={"search": search, "classification": classification}),
        window=window,
        blends=outer.final.blends,
        monitor=monitor,
        floors=floors,
        departure=departure,
        intervals=intervals,
        exclusions=exclusions,
        trusted=trusted,
        held_out=held_out,
        folds=len(splits),
        tried=outer.final.tried,
        identification=identification,
    )


def _identified(
    outer: Validation, recipe: Recipe, progress: Progress | None
) -> tuple[Identification, Classification] | tuple[None, None]:
    """The classifier, if there are classes, and the recipe's section that fits it again."""
    if not outer.clean.classes:
        return None, None
    data, settings = replace(outer.clean, seed=recipe.seed), recipe.classification or Classification()
    identification = identify(data, settings, outer.clean_splits, recipe.monitor.confidence, progress)
    check_identifiable(identification.classes, recipe)
    return identification, settings.pinned(identification.chosen)


def _watched(
    outer: Validation, identification: Identification | None, settings: Monitoring
) -> tuple[Monitor, Floors | None, Departure | None]:
    """The monitor and its guards. Its held-out Q counts the guards' charges, as the file's does."""
    data, splits, blends = outer.clean, outer.clean_splits, outer.final.blends
    monitor = settings.fit(data if blends else replace(data, y=data.strata().astype(float)), splits)
    members = [member for blend in blends for member in blend]
    chains = [member.steps for member in members] + ([identification.steps] if identification else [])
    floors, departure = Floors.of(chains, data, splits, settings.confidence), None
    if not all(member.linear for member in members):
        departures, errors = outer.departures()[outer.sound], outer.predicted[outer.sound] - data.y
        departure = Departure.of(blends, data, departures, errors, settings.confidence)
    owed = sum(charges(guard.held_out).sum(axis=1) for guard in (floors, departure) if guard)
    held_out = monitor.held_out + np.outer(owed, [0, monitor.limits[1]])
    return replace(monitor, held_out=held_out), floors, departure


def _by_given_row(outer: Validation, unusable: list[Exclusion]) -> tuple[list[Exclusion], Floats, Floats]:
    """The exclusions, trusted references and held-out predictions, with the unusable rows back in their places."""
    count, targets = len(outer.data) + len(unusable), outer.data.targets
    rows = np.delete(np.arange(count), [e.row for e in unusable])
    screened = [
        replace(e, row=int(rows[e.row])) for e in outer.final.exclusions if e.target in (None, *targets)
    ]
    trusted, held_out = np.full((2, count, len(targets)), np.nan)
    trusted[rows[outer.sound]], held_out[rows] = outer.clean.y, outer.predicted
    return sorted(unusable + screened, key=lambda exclusion: exclusion.row), trusted, held_out
