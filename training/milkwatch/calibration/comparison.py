"""Several recipes on the same folds, with paired tests of their differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats

from milkwatch.calibration.cross_validation import by_row, errors, run_folds
from milkwatch.calibration.fitting import prepare
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch.numerics.parallel import Progress
from milkwatch_edge.arrays import Floats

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
    test: str = "none"
    p: float = 1
    p_corrected: float = 1
    cohens_d: float = 0
    verdict: str = "no clear difference"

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
    """Compare RMSEs [folds] by a paired t-test, or by Wilcoxon's where Shapiro-Wilk rejects normal differences."""
    d = ours - theirs
    if len(d) < 3 or np.ptp(d) <= 1e-9 * theirs.mean():
        return Difference(mean=float(d.mean()), low=float(d.min()), high=float(d.max()))
    normal = stats.shapiro(d / d.std()).pvalue > ALPHA
    paired = stats.ttest_1samp(d, 0)
    low, high = paired.confidence_interval(1 - ALPHA)
    p = float(paired.pvalue if normal else stats.wilcoxon(d).pvalue)
    direction = "better" if d.mean() < 0 else "worse"
    return Difference(
        mean=float(d.mean()),
        low=float(low),
        high=float(high),
        test="paired t" if normal else "Wilcoxon",
        p=p,
        p_corrected=min(1.0, p * comparisons),
        cohens_d=float(d.mean() / d.std(ddof=1)),
        verdict=direction if p * comparisons < ALPHA else "no clear difference",
    )


def compare(
    given: Dataset,
    recipes: Mapping[str, Recipe],
    folds: int = 10,
    seed: int = 0,
    progress: Progress | None = None,
) -> list[Score]:
    """Score each recipe on each target, and test it against the first recipe. The whole search runs in each fold."""
    data, _, splits = prepare(given, folds, seed)
    predicted = {}
    for name, recipe in recipes.items():
        named = partial(_named_progress, progress, name) if progress else None
        results = run_folds(recipe, recipe.window(data).onto(data), splits, named)
        predicted[name] = by_row(data, splits, (result.predicted for result in results))
    comparisons = (len(recipes) - 1) * len(data.targets)
    scores = []
    for j, (target, y) in enumerate(zip(data.targets, data.y.T, strict=True)):
        scored = [held for held in splits if not np.isnan(y[held]).all()]
        by_fold = [
            np.array([errors(values[held, j], y[held]).rmse for held in scored])
            for values in predicted.values()
        ]
        for (name, values), rmse in zip(predicted.items(), by_fold, strict=True):
            against = None if rmse is by_fold[0] else difference(rmse, by_fold[0], comparisons)
            overall = errors(values[:, j], y)
            summary = {"rmse": overall.rmse, "median_absolute": overall.median_absolute}
            scores.append(Score(target, name, **summary, fold_rmse=rmse.tolist(), difference=against))
    return scores


def _named_progress(progress: Progress, name: str, stage: str, done: int, total: int) -> None:
    progress(f"{name}: {stage}", done, total)
