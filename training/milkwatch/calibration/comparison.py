"""Several recipes on the same folds, with paired tests of their differences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from milkwatch.calibration.cross_validation import attempts, errors
from milkwatch.calibration.fitting import prepared
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch.numerics.parallel import Progress
from milkwatch_edge.arrays import Floats, Mask

ALPHA = 0.05


@dataclass(frozen=True)
class Difference:
    """A recipe's RMSE minus the first recipe's, over the folds: negative is better.

    `p` is two-sided, and `p_corrected` is times the number of comparisons (Bonferroni). `low` and `high` are the
    mean's 95% interval, and `cohens_d` is the mean over the SD of the differences.
    """

    mean: float
    low: float
    high: float
    test: str
    p: float
    p_corrected: float
    cohens_d: float
    verdict: str

    def __str__(self) -> str:
        return f"{self.mean:+.2g} ({self.low:+.2g} to {self.high:+.2g})"


@dataclass(frozen=True)
class Score:
    """One recipe on one target. Every held-out row counts, whether or not the recipe would screen it."""

    target: str
    recipe: str
    rmse: float
    median_absolute: float
    fold_rmse: list[float]
    difference: Difference | None


def difference(ours: Floats, theirs: Floats, comparisons: int) -> Difference:
    """A paired t-test, or Wilcoxon's signed-rank test where Shapiro-Wilk rejects normal differences."""
    d = ours - theirs
    if len(d) < 3 or np.ptp(d) <= 1e-9 * theirs.mean():
        return Difference(
            float(d.mean()), float(d.min()), float(d.max()), "none", 1, 1, 0, "no clear difference"
        )
    normal = stats.shapiro(d / d.std()).pvalue > ALPHA
    paired = stats.ttest_1samp(d, 0)
    p = float(paired.pvalue if normal else stats.wilcoxon(d).pvalue)
    corrected, (low, high) = min(1.0, p * comparisons), paired.confidence_interval(1 - ALPHA)
    verdict = "no clear difference" if corrected >= ALPHA else "better" if d.mean() < 0 else "worse"
    test = "paired t" if normal else "Wilcoxon"
    return Difference(
        float(d.mean()), float(low), float(high), test, p, corrected, float(d.mean() / d.std(ddof=1)), verdict
    )


def compare(
    given: Dataset,
    recipes: Mapping[str, Recipe],
    folds: int = 10,
    seed: int = 0,
    progress: Progress | None = None,
) -> list[Score]:
    """Each recipe's whole search runs in each fold. The first recipe is what the others are tested against."""
    data, _, splits = prepared(given, folds, seed)
    predicted = {name: _held_out(name, recipe, data, splits, progress) for name, recipe in recipes.items()}
    scores, comparisons = [], (len(recipes) - 1) * len(data.targets)
    for j, (target, y) in enumerate(zip(data.targets, data.y.T, strict=True)):
        scored = [held for held in splits if not np.isnan(y[held]).all()]
        by_fold = [
            np.array([errors(values[held, j], y[held]).rmse for held in scored])
            for values in predicted.values()
        ]
        for (name, values), rmse in zip(predicted.items(), by_fold, strict=True):
            against = None if rmse is by_fold[0] else difference(rmse, by_fold[0], comparisons)
            overall = errors(values[:, j], y)
            scores.append(Score(target, name, overall.rmse, overall.median_absolute, rmse.tolist(), against))
    return scores


def _held_out(
    name: str, recipe: Recipe, data: Dataset, splits: list[Mask], progress: Progress | None
) -> Floats:
    named = (lambda stage, done, total: progress(f"{name}: {stage}", done, total)) if progress else None
    predicted = np.empty(data.y.shape)
    for held, outcome in zip(
        splits, attempts(recipe, recipe.window(data).onto(data), splits, named), strict=True
    ):
        predicted[held] = outcome.predicted
    return predicted
