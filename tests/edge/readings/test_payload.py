import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from milkwatch_edge.formats.times import format_time, parse_time
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.readings import assess as batch
from milkwatch_edge.readings.state import Gap, Spectrum, State, step
from tests.rig.tiny_model import AXIS, spectrum

GOOD, FINE = spectrum(5), np.linspace(990, 1320, 100)


def message(payload, topic="milkwatch/line1/spectrum"):
    content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return Message(topic, content, 1, 1, False, False, 0.0, 0.0)


def event(instrument, *content):
    reading, verdict, _ = batch.assess_batch([(instrument, State(), message(*content))])[0]
    return Spectrum(instrument, "uid", 0.0, False, reading, verdict)


def result(instrument, *content):
    return json.loads(step(State(), event(instrument, *content))[1][-1].encode())


@pytest.mark.parametrize(
    "payload",
    [
        GOOD,
        b"\xef\xbb\xbf" + json.dumps(GOOD).encode(),
        {"values": GOOD, "axis": None, "id": None, "time": None, "other": [True]},
        {"values": GOOD[::-1], "axis": AXIS[::-1].tolist()},
        {"values": spectrum(5, axis=FINE), "axis": FINE.tolist()},
    ],
)
def test_each_form_of_a_spectrum_gives_the_same_value(make_instrument, payload):
    answer = result(make_instrument(), payload)
    assert (answer["quality"], answer["values"]["fat"]) == ("good", pytest.approx(5, abs=1e-3))


@pytest.mark.parametrize("note", ["", "[", np.nan])
def test_a_key_that_comes_twice_means_its_last_value_whatever_else_is_there(make_instrument, note):
    payload = b'{"id": "first", ' + json.dumps({"values": GOOD, "note": note, "id": "last"}).encode()[1:]
    assert result(make_instrument(), payload)["id"] == "last"


def test_a_whole_number_of_any_size_is_an_exact_id(make_instrument):
    answer = result(make_instrument(), {"id": 10**30 + 1, "values": GOOD})
    assert (answer["quality"], answer["id"]) == ("good", str(10**30 + 1))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        *(({"values": [item, *GOOD[1:]]}, "malformed") for item in (True, False, "1.5", [1], {})),
        *(({"values": [item, *GOOD[1:]]}, "non_finite") for item in (None, np.nan, -np.inf, 1e300)),
        ({"values": [GOOD[:2], [], *GOOD[2:]]}, "malformed"),
        ({"values": [GOOD]}, "malformed"),
        ({"spectrum": GOOD}, "malformed"),
        ({"values": []}, "axis"),
        ({"values": GOOD, "axis": (AXIS + 20).tolist()}, "axis"),
        ({"values": GOOD[1:], "axis": AXIS.tolist()}, "axis"),
        ({"values": GOOD[:8], "axis": np.linspace(1000, 1310, 8).tolist()}, "axis"),
        ({"values": [*GOOD, np.nan], "axis": [*AXIS, 1320]}, "non_finite"),
    ],
)
def test_an_unusable_spectrum_is_bad_and_keeps_its_id(make_instrument, fields, reason):
    answer = result(make_instrument(), {"id": 17, **fields})
    assert (answer["quality"], answer["reasons"], answer["id"]) == ("bad", [reason], "17")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("time", text)
            for text in ("2027-01-02T10:00:00", "02/01/2027 10:00", "2027-01-02", 1.8e15, -1, True)
        ),
        *(("id", label) for label in ("x" * 257, {"a": 1}, 1e30)),
    ],
)
def test_an_unreadable_label_keeps_the_values_but_is_not_good(make_instrument, key, value):
    answer = result(make_instrument(), {key: value, "values": GOOD})
    assert (answer["quality"], answer["reasons"], answer[key]) == ("uncertain", [key], None)
    assert answer["values"]["fat"] == pytest.approx(5)


@pytest.mark.parametrize(
    "time", ["2027-01-02T10:00:00Z", "2027-01-02 11:00:00", "20270102T050000-05", 1798884000, "1798884000000"]
)
def test_each_form_of_a_time_gives_the_same_moment(time):
    assert format_time(parse_time(time, ZoneInfo("Europe/Paris"), 0)) == "2027-01-02T10:00:00Z"


@pytest.mark.parametrize("hour", [0, 1])
def test_the_hour_that_comes_twice_is_the_one_nearer_to_now(hour):
    now = datetime(2027, 10, 31, hour, 30, tzinfo=UTC).timestamp()
    assert parse_time("2027-10-31T02:30:00", ZoneInfo("Europe/Paris"), now + 5) == now


def test_only_a_jump_forward_in_seq_is_a_gap(make_instrument):
    state, missed = State(), []
    for seq in (7, 8, 11, 11, 0, "x", 1, 3):
        state, outputs = step(state, event(make_instrument(), {"seq": seq, "values": GOOD}))
        missed += [output.missed for output in outputs if isinstance(output, Gap)]
    assert missed == [2, 1]


def test_a_fault_of_our_own_costs_one_reading_only(make_instrument, model, monkeypatch):
    def fragile(spectra, assess=model.assess):
        assert spectra.max() < 100
        return assess(spectra)

    monkeypatch.setattr(model, "assess", fragile)
    messages = [message(GOOD), message([999, *GOOD[1:]]), message(GOOD)._replace(payload=None), message(GOOD)]
    assessed = batch.assess_batch([(make_instrument(), State(), each) for each in messages])
    assert [verdict.reasons for _, verdict, _ in assessed] == [(), ("internal",), ("internal",), ()]


@pytest.mark.parametrize("padding", [b"\0", b"\r\n\0", b"\0" * 512])
def test_a_c_strings_terminator_makes_no_difference(make_bench, padding):
    bench = make_bench()
    result = bench.send(json.dumps({"id": "a", "values": spectrum()}).encode() + padding)
    assert (result["id"], result["quality"]) == ("a", "good")
    assert bench.lab(b'{"id": "a", "values": {"fat": 4}}' + padding) == "matched"
