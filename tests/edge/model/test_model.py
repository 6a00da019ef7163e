"""The card, the runner and the verdict rule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import parse_card
from milkwatch_edge.model.runner import BATCH_VALUES, Model
from tests.rig.tiny_model import AXIS, spectrum, write_model


@pytest.mark.parametrize(
    ("values", "reasons", "bands"),
    [
        (spectrum(6.09), (), ()),
        (spectrum(6.11), ("range:fat",), ()),
        (spectrum(4, 1.89), ("range:protein",), ()),
        (spectrum(4, 6.05), ("t2",), ((1160, 1310),)),
        (np.add(spectrum(), 0.02 * (AXIS == 1000)), ("q",), ((1000, 1150),)),
    ],
)
def test_each_limit_gives_its_own_reason(model, values, reasons, bands):
    (verdict,) = model.assess([values])
    assert (verdict.quality, verdict.reasons, verdict.bands) == (
        "uncertain" if reasons else "good",
        reasons,
        bands,
    )


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(), st.sampled_from([0, 17, slice(None)]))
def test_an_odd_row_is_good_only_if_unchanged_and_harms_no_neighbour(model, value, channels):
    rows = np.array([spectrum(3), spectrum(4), spectrum(5)])
    rows[1, channels] = value
    before, odd, after = model.assess(rows)
    assert [before.values["fat"], after.values["fat"]] == pytest.approx([3, 5])
    assert odd.quality != "good" or rows[1] == pytest.approx(spectrum(4), abs=0.02)
    assert np.isfinite(list(odd.values.values())).all()


def test_more_rows_than_one_batch_keep_their_order(model):
    fats = np.linspace(3, 5, BATCH_VALUES // AXIS.size + 5)
    assert [v.values["fat"] for v in model.assess([spectrum(fat) for fat in fats])] == pytest.approx(fats)


def test_a_model_that_disagrees_with_its_probe_is_refused(model, tmp_path):
    probe = model.card.probe.model_copy(update={"spectrum": tuple(spectrum())})
    with pytest.raises(InputError, match=r"wrong\.onnx: its self-test fails"):
        Model.load(write_model(tmp_path / "wrong.onnx", probe=probe))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format":1', '"format":99', "upgrade"),
        ('"t2":9.0', '"t2":NaN', "limits.t2"),
        ("protein", "fat", "same name"),
    ],
)
def test_a_newer_or_damaged_card_is_refused(model, old, new, complaint):
    text = model.card.model_dump_json()
    assert parse_card(text) == model.card
    with pytest.raises(InputError, match=complaint):
        parse_card(text.replace(old, new))


@pytest.mark.parametrize(
    "values",
    [np.array(spectrum()) * 6e4, spectrum(fat=-5), np.add(spectrum(), 100 * (-1) ** np.arange(32))],
    ids=["raw counts", "negative fat", "plausible values from a spectrum like no other"],
)
def test_far_beyond_any_limit_is_bad_with_no_value(model, values):
    absurd, extreme = model.assess([values, spectrum(fat=11)])
    assert (absurd.quality, absurd.reasons, absurd.values) == ("bad", ("implausible",), {})
    assert extreme.quality == "uncertain"
