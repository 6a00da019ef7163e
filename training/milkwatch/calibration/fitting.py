"""From a data set and a recipe to a fitted calibration: predictions, their intervals and a monitor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from milkwatch.calibration.adequacy import check_data, check_identifiable, check_names, predictable_targets
from milkwatch.calibration.cross_validation import CrossValidation
from milkwatch.calibration.recipe import Recipe
from milkwatch.classification.identification import Identification, identify
from milkwatch.classification.search import Classification
from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds, with_duplicates_joined
from milkwatch.monitor.disturbances import ErrorEstimates, SizeEstimates
from milkwatch.monitor.guards import LinearityGuard, ScaleGuard, q_penalty, with_guards
from milkwatch.monitor.intervals import Intervals, distance
from milkwatch.monitor.limits import Monitor, Monitoring
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.numerics.parallel import Progress
from milkwatch.pipelines.blend import Blend, predict
from milkwatch.pipelines.views import projected
from milkwatch.screening import Exclusion, without
from milkwatch.search import Fixed
from milkwatch.steps import Step
from milkwatch.steps.base import Scales
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.model.verdict import refusals


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted calibration: the blends that predict, their intervals and monitor, and its held-out results.

    `data` is as given, without dropped targets. `trusted` is its `y`, with NaN for screened references.
    `held_out` [rows, targets] holds predictions from searches that never saw the row, NaN for an unusable spectrum.
    The blends and the monitor take spectra after `window`, which keeps only the recipe's ranges.
    A guard is None where no pipeline needs it. `recipe` fits the same blends again without a search.
    """

    data: Dataset
    recipe: Recipe
    window: Step
    blends: list[Blend]
    monitor: Monitor
    scale_guard: ScaleGuard | None
    linearity_guard: LinearityGuard | None
    intervals: Intervals
    sizes: SizeEstimates
    errors: ErrorEstimates | None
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
        projector: Callable[..., Array] = projected,
    ) -> dict[str, Array]:
        """The model file's outputs for raw spectra [N, channels]. The compiler passes functions that fold the steps."""
        x = self.window.apply(x)
        scales = Scales()
        outputs = self.monitor.statistics(x)
        if self.blends:
            outputs["values"] = predictor(self.blends, x, scales)
        if self.identification:
            outputs |= self.identification.outputs(x, partial(projector, scales=scales))
        outputs["disturbances"] = self.sizes.estimate(x)
        outputs["matches"] = product(outputs["residuals"], self.sizes.match)
        ratios = [self.sizes.ratios(outputs["disturbances"])]
        if self.errors:
            outputs["errors"], widening, error_ratios = self.errors.outputs(x)
            ratios.append(error_ratios)
        if self.scale_guard:
            ratios.append(self.scale_guard.ratios(scales))
        if self.linearity_guard:
            ratios.append(self.linearity_guard.ratios(x, outputs["values"]))
        outputs = with_guards(outputs, ratios, float(self.monitor.limits[1]))
        if self.blends:
            half = self.intervals.half_widths(distance(outputs, self.monitor.limits))
            if self.errors:
                half = namespace(x).sqrt(half * half + widening)
            outputs |= {"low": outputs["values"] - half, "high": outputs["values"] + half}
        return outputs


def calibrate(given: Dataset, recipe: Recipe, progress: Progress | None = None) -> Calibration:
    """Screen, search and cross-validate by the recipe, then fit the monitor and the intervals."""
    with threadpool_limits(1):  # BLAS rounds differently on each number of threads
        return _calibrate(given, recipe, progress)


def prepare(given: Dataset, count: int, seed: int) -> tuple[Dataset, list[Exclusion], list[Mask]]:
    """The usable rows with their repeats marked, the rows that are not usable, and `count` outer folds."""
    check_names((*given.targets, *([given.classes.name] if given.classes else [])))
    unusable = [Exclusion(row, None, str(verdict.detail)) for row, verdict in refusals(given.x).items()]
    data = without(given, unusable)
    check_data(data)
    data = with_duplicates_joined(data)
    splits = folds(data, count, seed)
    check_data(data, splits)
    return data, unusable, splits


def _calibrate(given: Dataset, recipe: Recipe, progress: Progress | None) -> Calibration:
    data, unusable, splits = prepare(given, recipe.folds, recipe.seed)
    window = recipe.window(data)
    outer = CrossValidation.of(recipe, window.onto(data), splits, progress)
    targets = predictable_targets(outer, recipe)
    outer = outer.only(targets)

    identification = classification = None
    if data.classes:
        settings = recipe.classification or Classification()
        clean = replace(outer.clean, seed=recipe.seed)
        identification = identify(
            clean, settings, outer.clean_splits, confidence=recipe.monitor.confidence, progress=progress
        )
        check_identifiable(identification.classes, recipe)
        classification = settings.pinned(identification.chosen)

    if progress:
        progress("Fitting the monitor", 0, 1)
    monitor, scale_guard, linearity_guard = _fit_monitor(outer, identification, recipe.monitor)
    # Screened references count here: nothing proves that they, and not the model, were wrong.
    residuals = (outer.predicted - outer.data.y)[outer.kept]
    intervals = Intervals.of(residuals, monitor.held_out @ (1 / monitor.limits), outer.clean.sample_counts())
    clean = outer.clean
    signatures = {name: each.on(clean.axis, name) for name, each in recipe.monitor.signatures.items()}
    sizes = SizeEstimates.of(clean, monitor.statistics.subspace, signatures)
    errors = ErrorEstimates.of(outer.final.blends, clean, intervals.widths) if outer.final.blends else None

    exclusions, trusted, held_out = _by_given_row(outer, unusable)
    pinned = {
        "search": Fixed.of(outer.data.targets, outer.final.blends),
        "ignore_shift": recipe.shift_size(clean.axis),
        "classification": classification,
    }
    return Calibration(
        data=given.only(targets),
        recipe=recipe.model_copy(update=pinned),
        window=window,
        blends=outer.final.blends,
        monitor=monitor,
        scale_guard=scale_guard,
        linearity_guard=linearity_guard,
        intervals=intervals,
        sizes=sizes,
        errors=errors,
        exclusions=exclusions,
        trusted=trusted,
        held_out=held_out,
        folds=len(splits),
        tried=outer.final.tried,
        identification=identification,
    )


def _fit_monitor(
    outer: CrossValidation, identification: Identification | None, settings: Monitoring
) -> tuple[Monitor, ScaleGuard | None, LinearityGuard | None]:
    """The monitor and its guards. Its held-out Q includes the guards' penalties, as the model file's Q does."""
    data = outer.clean
    splits = outer.clean_splits
    blends = outer.final.blends
    monitor = settings.fit(data if blends else replace(data, y=data.strata().astype(float)), splits)
    members = [member for blend in blends for member in blend]
    chains = [member.steps for member in members] + ([identification.steps] if identification else [])
    scale_guard = ScaleGuard.of(chains, data, splits, settings.confidence)
    linearity_guard = None
    if not all(member.linear for member in members):
        departures = outer.departures()[outer.kept]
        errors = outer.predicted[outer.kept] - data.y
        linearity_guard = LinearityGuard.of(blends, data, departures, errors, confidence=settings.confidence)
    penalty = sum(q_penalty(guard.held_out).sum(axis=1) for guard in (scale_guard, linearity_guard) if guard)
    held_out = monitor.held_out + np.outer(penalty, [0, monitor.limits[1]])
    return replace(monitor, held_out=held_out), scale_guard, linearity_guard


def _by_given_row(
    outer: CrossValidation, unusable: list[Exclusion]
) -> tuple[list[Exclusion], Floats, Floats]:
    """The exclusions, trusted references and held-out predictions, with the unusable rows back in their places."""
    count = len(outer.data) + len(unusable)
    rows = np.delete(np.arange(count), [e.row for e in unusable])
    relevant = (None, *outer.data.targets)
    screened = [replace(e, row=int(rows[e.row])) for e in outer.final.exclusions if e.target in relevant]
    trusted, held_out = np.full((2, count, len(outer.data.targets)), np.nan)
    trusted[rows[outer.kept]] = outer.clean.y
    held_out[rows] = outer.predicted
    return sorted(unusable + screened, key=lambda exclusion: exclusion.row), trusted, held_out
