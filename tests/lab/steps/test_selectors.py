"""The wavelength selectors: what they find, what they are scored on, and what they refuse."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import cross_val_predict

from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch.steps import selectors
from milkwatch.steps.selectors import (
    COMPONENTS,
    Annealing,
    BackwardIntervalPLS,
    ForestImportance,
    Genetic,
    IntervalPLS,
    PLSRanking,
    Subsets,
    SynergyIntervalPLS,
    stretches,
)
from milkwatch_edge.errors import InputError

PLANTED = np.r_[12:18, 42:48]
BY_PLS = [
    IntervalPLS(10, 2),
    BackwardIntervalPLS(10),
    SynergyIntervalPLS(10, 2),
    PLSRanking(0.2),
    Annealing(20, 40),
    Genetic(20, 10, 30, 2),
]
ALL = [*BY_PLS, ForestImportance(60, 3)]


def planted(samples=60, replicates=2):
    """Noise on 60 channels, with two bands whose sum is the target."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(samples), replicates)
    amounts, x = rng.normal(size=(samples, 2))[groups], rng.normal(size=(len(groups), 60))
    x[:, PLANTED] = 0.3 * x[:, PLANTED] + np.repeat(amounts, 6, axis=1)
    return Dataset.of(x, amounts.sum(axis=1), groups=groups)


def plain_error(data, mask):
    splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in Subsets(data).folds]
    models = [PLSRegression(k + 1, scale=False) for k in range(min(COMPONENTS, mask.sum()))]
    predictions = [cross_val_predict(model, data.x[:, mask], data.y, cv=splits) for model in models]
    return min(np.sqrt(np.mean((predicted - data.y) ** 2)) for predicted in predictions)


@pytest.mark.parametrize("selector", ALL, ids=str)
def test_a_selector_finds_planted_bands_and_leaves_most_noise_out(selector):
    kept = selector.fitted(planted()).kept_
    assert np.isin(PLANTED, kept).reshape(2, 6).sum(axis=1).min() >= 3
    assert len(np.setdiff1d(kept, PLANTED)) <= 12


def test_a_sets_error_is_scikit_learns_cross_validation(monkeypatch):
    monkeypatch.setattr(selectors, "BATCH", 2)
    data, masks = planted(15), np.arange(60) % np.array([[1], [4], [25], [60], [7]]) == 0
    np.testing.assert_allclose(Subsets(data).errors(masks), [plain_error(data, mask) for mask in masks])


def test_sipls_keeps_the_pair_that_a_plain_search_finds():
    data, parts = planted(15), stretches(60, 4)
    best = min(
        (np.isin(parts, pair) for pair in combinations(range(4), 2)), key=lambda m: plain_error(data, m)
    )
    assert SynergyIntervalPLS(4, 2).fitted(data).kept_.tolist() == np.flatnonzero(best).tolist()


@pytest.mark.parametrize("selector", BY_PLS, ids=str)
def test_no_candidate_is_scored_on_a_group_that_it_was_fitted_to(selector, monkeypatch):
    """Replicates are identical here, so a group on both sides shows as a row on both sides."""
    once, calls, pls = planted(20, 1), [], selectors.pls

    def watched(x, y, components, masks, new):
        calls.append(np.abs(x[:, None] - new).max(axis=2).min() if x.size else np.inf)
        return pls(x, y, components, masks=masks, new=new)

    monkeypatch.setattr(selectors, "pls", watched)
    selector.fitted(once.take(np.repeat(np.arange(20), 3)))
    assert min(calls) > 1e-9


@pytest.mark.parametrize(
    "selector", [PLSRanking(0.05), Genetic(200, 10, 30), ForestImportance(100, 1)], ids=str
)
def test_selection_from_pure_noise_shows_no_skill_in_the_reported_errors(selector):
    rng = np.random.default_rng(0)
    data = Dataset.of(rng.normal(size=(40, 200)), rng.normal(size=40))
    pipeline = {"steps": [selector], "regressor": {"name": "pls", "components": 3}}
    recipe = Recipe(folds=4, unpredictable="keep", search={"name": "fixed", "pipelines": [pipeline]})
    leaked = Subsets(selector.fitted(data).onto(data))
    honest = np.sqrt(np.mean((calibrate(data, recipe).held_out - data.y) ** 2))
    assert leaked.errors(np.ones((1, leaked.count), dtype=bool))[0] < 0.9 * data.y.std() < honest


def test_forest_importance_passes_about_its_level_of_pure_noise():
    rng = np.random.default_rng(0)
    data = Dataset.of(rng.normal(size=(40, 600)), rng.normal(size=40))
    assert np.mean(ForestImportance(40, 4).fitted(data).p_values_ < 0.05) == pytest.approx(0.05, abs=0.025)


def test_genetic_frequencies_peak_on_the_planted_bands():
    frequencies = Genetic(20, 10, 30, 2).fitted(planted()).frequencies_
    assert frequencies[PLANTED].min() > np.delete(frequencies, PLANTED).mean()
    assert 0 <= frequencies.min() < frequencies.max() <= 1


def test_a_random_search_follows_the_datas_seed():
    data = planted(20)
    first, again, other = (Genetic(60, 2, 10).fitted(replace(data, seed=s)).frequencies_ for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("selector", ALL, ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_bins_and_intervals_shrink_to_the_channels(selector, channels):
    data = planted(12)
    narrow = replace(data, x=data.x[:, 13 - channels : 13], axis=data.axis[:channels])
    assert channels - 1 in selector.fitted(narrow).kept_


def test_too_many_combinations_are_refused_at_once():
    with pytest.raises(InputError, match="lower `intervals` or `size`"):
        SynergyIntervalPLS(40, 10).fitted(planted(10))


def test_a_selector_without_references_says_so():
    with pytest.raises(InputError, match="needs the references"):
        IntervalPLS().fit(planted(10).x)
