from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from milkwatch.validation.figures import Readings, control_chart, figures_of_merit, significance_tests
from milkwatch.validation.profile import Design, accuracy_profile, tolerance
from milkwatch.validation.results import Criteria
from milkwatch_edge.correction.control_chart import broken_rules, signals
from milkwatch_edge.errors import InputError

# Hoffman and Kringle (Pharm. Res. 24:1157, 2007), one series to a row.
EXAMPLE = np.ravel(
    [
        [0.969, 0.976, 0.938],
        [0.952, 0.993, 0.956],
        [0.989, 0.883, 0.981],
        [1.000, 0.969, 0.954],
        [0.959, 0.989, 0.998],
        [1.020, 1.090, 1.020],
    ]
)
SERIES = np.repeat(np.arange(6), 3)


def readings(predicted, reference, samples=None):
    predicted, reference, rows = (
        np.array(predicted, float),
        np.array(reference, float),
        np.arange(len(predicted)),
    )
    samples = rows if samples is None else np.array(samples)
    return Readings(rows, samples, predicted, reference, np.abs(predicted - reference) < 1)


def standardised(count):
    draws = np.random.default_rng(0).normal(size=count)
    return (draws - draws.mean()) / draws.std(ddof=1)


@pytest.mark.parametrize(
    ("dropped", "content", "expected"),
    [(0, 0.667, (0.914, 1.046)), (0, 0.95, (0.846, 1.114)), (2, 0.667, (0.904, 1.048))],
)
def test_hoffman_and_kringles_intervals_are_reproduced(dropped, content, expected):
    found = tolerance(EXAMPLE[dropped:], SERIES[dropped:], content, 0.90)
    assert (found.mean - found.half_width, found.mean + found.half_width) == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("sizes", "between"), [([3] * 3, 0.5), ([3] * 6, 0), ([3] * 6, 1), ([3] * 6, 3), ([1, 2, 3, 3, 4], 1)]
)
def test_the_interval_reaches_its_nominal_confidence(sizes, between):
    random, series, trials = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes), 2000
    studies = random.normal(0, between, (trials, len(sizes)))[:, series]
    studies += random.normal(size=studies.shape)
    found = [tolerance(study, series, 0.667, 0.90) for study in studies]
    mean, half = np.array([(one.mean, one.half_width) for one in found]).T
    results = stats.norm(0, np.hypot(between, 1))
    confidence = np.mean(results.cdf(mean + half) - results.cdf(mean - half) >= 0.667)
    print(f"{sizes}, between {between}: {confidence:.3f}")
    assert 0.90 - 2 * np.sqrt(0.09 / trials) <= confidence < 0.99


def test_precision_is_that_of_an_analysis_of_variance():
    within = EXAMPLE.reshape(6, 3).var(axis=1, ddof=1).mean()
    between = (stats.f_oneway(*EXAMPLE.reshape(6, 3)).statistic - 1) * within / 3
    found = tolerance(EXAMPLE, SERIES, 0.667, 0.9)
    assert found.repeatability**2 == pytest.approx(within)
    assert found.intermediate_precision**2 == pytest.approx(within + between)
    alike = tolerance(np.array([1.0, 3, 3, 1]), np.array([0, 0, 1, 1]), 0.667, 0.9)
    assert alike.intermediate_precision == alike.repeatability == pytest.approx(2**0.5)


def study(errors):
    """Each level has the same error in two series of two, so its interval has no width."""
    reference = np.repeat(list(errors), 4)
    design = Design([str(level) for level in reference], np.tile([0, 0, 1, 1], len(errors)), Criteria())
    return readings(reference + np.repeat(list(errors.values()), 4), reference), reference > -99, design


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({10: 3, 20: 3, 40: 3}, (15, 40)),
        ({40: -12, 10: 0, 20: 0}, (10, 30)),
        ({10: 0, 20: 6, 40: 6, 80: 6}, (30, 80)),
        ({10: 5, 20: 0, 40: 12}, (10 + 30 / 7, 30)),
        ({-40: 3, -20: 3, -10: 3}, (-40, -15)),
        ({10: 5, 20: -5}, (None, None)),
    ],
)
def test_quantification_ends_where_the_interval_crosses_the_limit(errors, expected):
    found = accuracy_profile("fat", *study(errors))
    assert (found.lloq, found.uloq) == pytest.approx(expected)


def test_a_level_of_bad_readings_is_not_passed_over():
    given, measured, design = study({10: 0, 20: 0, 40: 0})
    with pytest.raises(InputError, match="level '20' has 0 usable readings of fat"):
        accuracy_profile("fat", given.among(given.reference != 20), measured, design)


def test_the_limits_for_twenty_samples_are_the_known_ones():
    reference, errors = np.arange(20.0), standardised(20)
    found = significance_tests(reference + errors, reference, secv=1, freedom=100)
    assert found.bias.limit == pytest.approx(0.468, abs=5e-4)
    assert found.sep.limit == pytest.approx(1.30, abs=5e-3)
    biased = [
        significance_tests(reference + errors + b, reference, 1, 100).bias.significant
        for b in (0.46, 0.47, -0.47)
    ]
    noisy = [
        significance_tests(reference + errors * sep, reference, 1, 100).sep.significant
        for sep in (1.29, 1.31)
    ]
    assert (biased, noisy) == ([False, True, True], [False, True])


def test_figures_and_tests_agree_with_scipy():
    reference = np.linspace(2, 6, 30)
    predicted = 0.9 * reference + 0.5 + 0.2 * standardised(30)
    errors, fit = predicted - reference, stats.linregress(predicted, reference)
    found, tests = (
        figures_of_merit(readings(predicted, reference)),
        significance_tests(predicted, reference, 0.2, 50),
    )
    assert (found.slope, found.intercept) == pytest.approx((fit.slope, fit.intercept))
    assert found.rmsep**2 == pytest.approx(found.bias**2 + found.sep**2 * 29 / 30)
    assert found.r2 == pytest.approx(1 - errors @ errors / np.sum((reference - 4) ** 2))
    assert found.rpd == pytest.approx(stats.tstd(reference) / stats.tstd(errors))
    assert tests.bias.p == pytest.approx(stats.ttest_1samp(errors, 0).pvalue)
    assert tests.sep.p == pytest.approx(stats.f.sf(stats.tvar(errors) / 0.04, 29, 50))
    assert tests.slope.p == pytest.approx(2 * stats.t.sf(abs(fit.slope - 1) / fit.stderr, 28))


def test_a_sample_counts_once_however_often_it_was_scanned():
    found = figures_of_merit(readings([3, 5, 3, 5, 8], [3, 3, 3, 3, 8], [7, 7, 7, 7, 2]))
    assert (found.samples, found.readings, found.bias, found.coverage) == (2, 5, 0.5, 0.75)
    assert (found.rmsep, found.single_rmsep) == pytest.approx((0.5**0.5, 1))
    assert found.repeatability == pytest.approx((4 / 3) ** 0.5)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([], ()),
        ([3], ()),
        ([-3.1], ("beyond_action",)),
        ([2.1, 0, 2.1], ("two_of_three",)),
        ([-2.1, -3.5], ("beyond_action", "two_of_three")),
        ([2.1, 0, 0, 2.1], ()),
        ([2.1, -2.1], ()),
        ([2.1, 2.1, 0.1], ()),
        ([0.1] * 8, ()),
        ([1] + [-0.1] * 9, ("nine_on_one_side",)),
        ([0.1] * 4 + [0] + [0.1] * 4, ()),
        ([0] * 9, ()),
    ],
)
def test_the_charts_rules(errors, expected):
    assert broken_rules([error / 4 for error in errors], 0.25) == expected


def test_about_one_point_in_a_hundred_breaks_a_rule_by_chance():
    broken = signals(standardised(20_000).tolist(), 1)
    assert 0.005 < np.mean([bool(rules) for rules in broken]) < 0.013


def test_the_chart_is_in_time_order_with_a_point_for_each_day_of_a_check_sample():
    given = replace(readings([9, 1, 2, 0, 5], [0] * 5), samples=np.array([0, 0, 0, 1, 2]))
    times = np.array([90_000, 10, 20, 500, np.nan])
    found = control_chart(given, ["check"] * 3 + ["a", "b"], times, 1).points
    assert [(p.sample, p.error, p.rules) for p in found] == [
        ("check", 1.5, ()),
        ("a", 0, ()),
        ("check", 9, ("beyond_action",)),
    ]
