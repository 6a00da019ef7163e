"""The staged search and its parts: splitters, scoring and strategies."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.signal import detrend as scipy_detrend
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge as PlainRidge

from milkwatch.data.dataset import Dataset
from milkwatch.regressors import PLS, Ridge
from milkwatch.search import Stages
from milkwatch.search.scoring import Scorer
from milkwatch.search.splitters import SPXY, KennardStone, KFold, LeaveOut, Shuffle
from milkwatch.search.stages import Stage
from milkwatch.search.strategies import TPE, GaussianProcess, Grid
from milkwatch.steps import STEPS, Detrend, SavitzkyGolay
from milkwatch_edge.errors import InputError
from tests.rig.milk import milk, shuffled

DATA = replace(milk(30).only([0]), axis=np.arange(133.0))
REPLICATED = milk(12, replicates=3).only([0])
HELD = np.arange(30) % 3 == 0


@pytest.mark.parametrize("splitter", [KFold(), Shuffle(), LeaveOut(size=2), KennardStone(), SPXY()], ids=str)
def test_a_splitter_keeps_replicates_together(splitter):
    for held in splitter.splits(REPLICATED):
        assert 0 < held.sum() < len(held) / 2
        assert not set(REPLICATED.samples[held]) & set(REPLICATED.samples[~held])


def test_leave_out_is_exhaustive_up_to_its_limit():
    assert len({held.tobytes() for held in LeaveOut(size=2).splits(REPLICATED)}) == 66
    assert len(LeaveOut(size=2, most=10).splits(REPLICATED)) == 10
    assert np.array_equal(LeaveOut(by="replicate").splits(REPLICATED), np.eye(36))


def test_kennard_stone_trains_on_the_points_that_span_the_set():
    x = np.column_stack([[4.0, 0, 10, 1, 5, 8], np.zeros(6)])  # in order: 0, 10, 5, 8, then 4 and 1
    (held,) = KennardStone(share=1 / 3).splits(Dataset.of(x, np.arange(6)))
    assert sorted(x[held, 0]) == [1, 4]


def test_spxy_puts_the_two_extremes_of_the_references_in_different_folds():
    x = np.column_stack([np.tile([0.0, 1], 5), np.zeros(10)])
    splits = SPXY(count=2).splits(Dataset.of(x, np.arange(10)))
    assert (np.sum(splits, axis=0) == 1).all()
    assert splits[0][0] != splits[0][9]


OPERATORS = [
    ((), lambda x: x),
    ((SavitzkyGolay(21, 3, 0),), lambda x: savgol_filter(x, 21, 3)),
    ((SavitzkyGolay(11, 2, 2),), lambda x: savgol_filter(x, 11, 2, deriv=2)),
    ((Detrend(1),), scipy_detrend),
    ((STEPS["difference"](),), np.diff),
]


@pytest.mark.parametrize(("steps", "operator"), OPERATORS)
def test_the_operator_search_equals_preprocessing_then_pls_or_ridge(steps, operator):
    score, z, y = Scorer(DATA, [HELD]), operator(DATA.x), DATA.y[:, 0]
    for k, residuals in enumerate(score.residuals(0, steps, PLS(most=12)).T, 1):
        plain = PLSRegression(k, scale=False).fit(z[~HELD], y[~HELD])
        np.testing.assert_allclose(residuals, plain.predict(z[HELD]) - y[HELD], atol=1e-8)
    total = z[~HELD].var(axis=0).sum() * (~HELD).sum()
    for setting, residuals in zip(Ridge().settings(), score.residuals(0, steps, Ridge()).T, strict=True):
        plain = PlainRidge(setting.penalty * total, solver="svd").fit(z[~HELD], y[~HELD])
        np.testing.assert_allclose(residuals, plain.predict(z[HELD]) - y[HELD], atol=1e-7)


@pytest.mark.parametrize("name", ["msc", "autoscale", "pca", "ipls", "pls_ranking"])
def test_a_scored_row_reaches_neither_the_steps_nor_the_regressor(name):
    """Its prediction stays the same when its own reference changes, and the other held rows' spectra too."""
    x, y = DATA.x.copy(), DATA.y.copy()
    y[HELD], x[np.flatnonzero(HELD)[1:]] = shuffled(y[HELD]) + 1, 0.5 * x[np.flatnonzero(HELD)[1:]]
    before, after = (
        Scorer(data, [HELD]).residuals(0, (STEPS[name](),), PLS(most=3))[0] + data.y[0]
        for data in (DATA, replace(DATA, x=x, y=y))
    )
    np.testing.assert_allclose(after, before, atol=1e-10)


class Recorder:
    """Stands in for a Scorer, with an error that is a known function of the pipeline."""

    give_up_error = np.inf

    def __init__(self, error=lambda steps, regressor: 0.0):
        self.error, self.seen = error, []

    def __call__(self, steps, regressor):
        self.seen.append((tuple(map(str, steps)), self.error(steps, regressor)))
        return self.seen[-1][1]


def explored(stage, strategy, score):
    stage.model_copy(update={"strategy": strategy}).explore(score, (), stage.regressors[0], seed=0)
    return score.seen


def test_a_grid_covers_every_combination_once():
    slots = [["none", "snv"], ["none", {"name": "savgol", "window": {"any": [5, 7]}}]]
    seen = [steps for steps, _ in explored(Stage(steps=slots, regressors=["pls"]), Grid(), Recorder())]
    assert seen == [a + b for a, b in product([(), ("snv",)], [(), ("savgol(5,2,0)",), ("savgol(7,2,0)",)])]


def test_a_grid_refuses_a_range_and_too_many_pipelines(monkeypatch):
    with pytest.raises(InputError, match=r"cannot cover the range of svr\.C"):
        explored(Stage(regressors=[{"name": "svr", "C": {"low": 1, "high": 2}}]), Grid(), Recorder())
    monkeypatch.setattr("milkwatch.search.strategies.LARGEST_GRID", 3)
    assert len(explored(Stage(steps=[["none", "snv", "msc"]], regressors=["pls"]), Grid(), Recorder())) == 3
    with pytest.raises(InputError, match="over 3 pipelines"):
        explored(Stage(steps=[["none", "snv"], ["none", "bin"]], regressors=["pls"]), Grid(), Recorder())


def test_lengths_take_at_most_one_step_from_a_family_in_either_order():
    stage = Stage(steps=[["snv", "emsc"], ["bin"]], lengths=[1, 2], regressors=["pls"])
    seen = {
        "+".join(step.split("(")[0] for step in steps) for steps, _ in explored(stage, Grid(), Recorder())
    }
    assert seen == {"snv", "emsc", "bin", "snv+bin", "emsc+bin", "bin+snv", "bin+emsc"}


@pytest.mark.parametrize("strategy", [GaussianProcess(initial=8, guided=27), TPE(trials=35)], ids=str)
def test_a_guided_search_closes_in_on_the_least_error(strategy):
    spans = {"C": {"low": 1e-3, "high": 1e3, "log": True}, "epsilon": {"low": 0.01, "high": 1}}
    stage = Stage(regressors=[{"name": "svr", **spans}])
    score = Recorder(lambda _, svr: np.hypot((np.log10(svr.C) - 1) / 6, svr.epsilon - 0.3))
    errors = [error for _, error in explored(stage, strategy, score)]
    assert len(errors) == 35
    assert np.median(errors[-15:]) < 0.3  # random trials have a median of 0.44


def test_a_range_of_whole_numbers_draws_whole_numbers():
    (template,) = Stage(regressors=[{"name": "pls", "components": {"low": 2, "high": 9}}]).regressors
    assert [template.drawn("", lambda *_, at=at: at).components for at in (0, 0.4, 1)] == [2, 5, 9]


def test_a_hopeless_pipeline_is_given_up_and_never_chosen():
    score = Scorer(DATA, KFold().splits(DATA), give_up=1.5)
    good, poor = score((), Ridge()), score((), Ridge(100.0))
    assert poor > 1.5 * good
    assert [trial.error for trial in score.finished()] == [good]


def test_a_later_stage_builds_on_the_steps_of_the_one_before():
    stages = [{"steps": [["snv"]], "regressors": ["pls"]}, {"steps": [["bin"]], "regressors": ["ridge"]}]
    (member,) = Stages(stages=stages).run(DATA)[0].blend
    assert [part.name for part in (*member.steps, member.regressor)] == ["snv", "bin", "ridge"]


def test_a_blend_is_non_negative_and_sums_to_one():
    stage = {"steps": [["none", "snv", "autoscale"]], "regressors": ["pls", "ridge"], "blend": 50}
    blend = Stages(stages=[stage]).run(DATA)[0].blend
    assert len(blend) > 1
    assert min(member.weight for member in blend) > 0
    assert sum(member.weight for member in blend) == pytest.approx(1)


def test_a_search_in_which_everything_fails_says_why():
    stage = {"steps": [[{"name": "savgol", "window": {"any": [4, 6]}}]], "regressors": ["pls"]}
    with pytest.raises(InputError, match=r"every pipeline.*'fat'.*odd window"):
        Stages(stages=[stage]).run(DATA)
