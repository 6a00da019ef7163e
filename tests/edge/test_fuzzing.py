"""Damaged messages and model files: no crash, no hang, and never a number that is not finite.

Each input is a sound one with a few changes, so that it gets past the first check. For a longer campaign, set
MILKWATCH_FUZZ to the number of inputs for each test.
"""

import faulthandler
import json
import math
import os
import struct
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from milkwatch_edge.errors import InputError
from milkwatch_edge.inputs.payload import decode_float32
from milkwatch_edge.lines.snapshot import Snapshot
from milkwatch_edge.model.card import METADATA_KEY
from milkwatch_edge.model.runner import Model
from milkwatch_edge.outputs.mqtt import current_message
from milkwatch_edge.web import page
from tests.rig.bench import Bench
from tests.rig.manual import ROOT
from tests.rig.processes import PATIENCE

MODEL = ROOT / "tests/released/model-1.onnx"  # as `train` wrote it, with targets and classes
CONTENT = MODEL.read_bytes()
CARD = Model(CONTENT).card.model_dump(mode="json")
GOOD, AXIS = json.loads(MODEL.with_suffix(".json").read_text())["spectrum"], CARD["axis"]["values"]
KEYS = {"model": MODEL, "timezone": "Europe/Paris", "max_correction": {"protein": 0.3}}

fuzz = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("MILKWATCH_FUZZ", 100)),
    suppress_health_check=list(HealthCheck),
)

NUMBERS = st.floats() | st.integers() | st.sampled_from([0, -1, 5e-324, 1e-200, 9e29, 1e200, 1e308, 10**400])
TEXTS = st.text() | st.sampled_from(["\ud800", "\0", "x" * 300, "0001-01-01T00:00", "9999-12-31T23:59-23:59"])
ANY = st.recursive(
    NUMBERS | TEXTS | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=4,
)
TOKENS = [b"NaN", b"-Infinity", b"1e999", b"null", b'"', b",", b"\\ud800", b"\xff", b"[" * 2000, b"9" * 5000]
TOKENS += [struct.pack("<I", bits) for bits in (0x7F800000, 0x7FC00000, 0x7F800001, 0x7F7FFFFF, 1)]  # float32


@st.composite
def changed(draw, value):
    """A JSON value with one part replaced, left out or repeated, or an array scaled."""
    if not (value and isinstance(value, dict | list)):
        return draw((TEXTS if isinstance(value, str) else NUMBERS) | ANY)
    copy, how = value.copy(), draw(st.sampled_from(["within"] * 6 + ["replace", "leave out", "whole"]))
    place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if how == "leave out":
        del copy[place]
    elif how == "whole" and isinstance(value, list):
        if not all(isinstance(item, float) for item in value):
            return [*value, value[place]]
        factor = draw(st.floats())
        return [item * factor for item in value]
    else:
        copy[place] = draw(ANY if how == "replace" else changed(value[place]))
    return copy


@st.composite
def spliced(draw, content):
    """Bytes with a few stretches overwritten, put in or cut out."""
    damaged, anywhere = bytearray(content), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        at, new = anywhere.randrange(len(content)), draw(st.binary(max_size=4) | st.sampled_from(TOKENS))
        damaged[at : at + draw(st.sampled_from([len(new)] * 5 + [0, 1, len(content)]))] = new
    return bytes(damaged)


def as_json(document):
    return json.dumps(document).encode()


def packed(values):
    return np.array(values, "<f4").tobytes()


def one_changed(channel, value):
    return packed([*GOOD[:channel], value, *GOOD[channel + 1 :]])


def damaged(document):
    once = changed(document)
    return (once | once.flatmap(changed)).map(as_json) | spliced(as_json(document))


@contextmanager
def no_hang():
    """One that is inside a library's native code can only be ended with the whole process."""
    faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def line_in(folder, **keys):
    bench = Bench(Path(folder), **KEYS | keys)
    with closing(bench.store):
        yield bench
        bench.store.commit()
        json.loads(current_message(bench.line, now=bench.monotonic, heartbeat=0))
        page.render(Snapshot(bench.lines.snapshots, 0), "line1", bench.folder).encode()


def sound(result):
    """The bench has parsed it as JSON, in which a number that is not finite would have become null."""
    assert "internal" not in result["reasons"]
    assert (result["quality"] == "good") == (result["reasons"] == [])
    if result["quality"] == "bad":
        assert result["values"] == result["intervals"] == {}
    else:
        numbers = [result["t2"], result["q"], *result["values"].values()]
        numbers += [end for interval in result["intervals"].values() for end in interval]
        numbers += [found["probability"] for found in result.get("classes", {}).values()]
        assert all(isinstance(number, float) and math.isfinite(number) for number in numbers), result
    return result


SPECTRUM = {"values": GOOD, "id": "a17", "time": "2027-01-02T10:00:00", "seq": 41, "product": "plain"}


def reference(label):
    return {"id": label, "time": SPECTRUM["time"], "values": {"fat": 5.6, "protein": 4.5}}


def test_any_json_spectrum_gets_a_sound_result(tmp_path):
    met = set()

    @fuzz
    @given(damaged(SPECTRUM) | damaged({"values": GOOD, "axis": AXIS}) | damaged(GOOD) | st.binary())
    @example(as_json(SPECTRUM))
    @no_hang()
    def send(payload):
        met.add(quality := sound(bench.send(payload))["quality"])
        if quality != "bad":
            document = json.loads(payload)
            values = document["values"] if isinstance(document, dict) else document
            assert all(type(value) in (int, float) and math.isfinite(value) for value in values)

    with line_in(tmp_path) as bench:
        send()
    assert met == {"good", "uncertain", "bad"}


def test_any_float32_spectrum_gets_a_sound_result(tmp_path):
    met = set()

    @fuzz
    @given(spliced(packed(GOOD)) | st.builds(one_changed, st.integers(0, len(GOOD) - 1), st.floats(width=32)))
    @example(packed(GOOD))
    @no_hang()
    def send(payload):
        met.add(quality := sound(bench.send(payload, decode_float32))["quality"])
        assert quality == "bad" or np.isfinite(np.frombuffer(payload, "<f4")).all()

    with line_in(tmp_path) as bench:
        send()
    assert met == {"good", "uncertain", "bad"}


def test_any_state_is_either_taken_or_doubted(tmp_path):
    met = set()

    @fuzz
    @given(damaged({"mode": "cleaning", "product": "plain"}).filter(bool))
    @no_hang()
    def send(payload):
        bench.state(mode="production", product="plain")
        before = bench.line.unreadable_states
        bench.state(payload)
        unreadable = bench.line.unreadable_states > before
        met.add(unreadable)
        assert bool(bench.line.state.in_doubt) == unreadable
        sound(bench.send(GOOD))

    with line_in(tmp_path) as bench:
        send()
    assert met == {True, False}


def test_no_lab_result_moves_a_value_by_more_than_the_correction_allowed(tmp_path):
    labels, met = "abcdefgh", set()

    @fuzz
    @given(st.one_of([damaged(reference(label)) for label in labels]).filter(bool))
    @no_hang()
    def send(payload):
        met.add(bench.lab(payload))
        bench.store.commit()
        after = sound(bench.send(GOOD))["values"]
        assert after == {"fat": before["fat"], "protein": pytest.approx(before["protein"], abs=0.301)}

    with line_in(tmp_path) as bench:
        for number, label in enumerate(labels):
            bench.send(SPECTRUM | {"id": label, "values": [GOOD[0] + 1e-9 * number, *GOOD[1:]]})
        before = bench.send(GOOD)["values"]
        send()
    assert met >= {"matched", "unmatched", "malformed"}


def with_card(text):
    model = onnx.load_from_string(CONTENT)
    onnx.helper.set_model_props(model, {METADATA_KEY: text.decode(errors="replace")})
    return model.SerializeToString()


@no_hang()
def fate(content):
    """Of a model file: refused with a message, or else it gives sound results."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(content)
        try:
            Model.load(file)
            with line_in(folder, model=file) as bench:
                sound(bench.send(SPECTRUM))
                bench.lab(reference("a17"))
                sound(bench.send(GOOD))
                sound(bench.send([value * 1e25 for value in GOOD]))
                assert sound(bench.send(packed([math.nan, *GOOD[1:]]), decode_float32))["quality"] == "bad"
        except InputError:
            return "refused"
    return "loaded"


@pytest.mark.parametrize("files", [damaged(CARD).map(with_card), spliced(CONTENT)], ids=["card", "bytes"])
def test_a_damaged_model_file_is_refused_or_gives_sound_results(files):
    met = set()

    @fuzz
    @given(files)
    def load(content):
        met.add(fate(content))

    load()
    assert met == {"refused", "loaded"}


def test_a_model_that_claims_no_error_can_still_be_checked_by_the_lab():
    fat, protein = CARD["targets"]
    perfect = fat | {"validation": fat["validation"] | {"rmse": 1e-300}}
    assert fate(with_card(as_json(CARD | {"targets": [perfect, protein]}))) == "loaded"
