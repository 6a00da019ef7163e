import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from milkwatch_edge.formats.times import format_time, parse_time
from milkwatch_edge.inputs.payload import decode_float32
from milkwatch_edge.readings.result import Result
from tests.rig.tiny_model import AXIS, spectrum

GOOD, FINE = spectrum(5), np.linspace(990, 1320, 100)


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
def test_each_form_of_a_spectrum_gives_the_same_value(make_bench, payload):
    answer = make_bench().send(payload)
    assert (answer["quality"], answer["values"]["fat"]) == ("good", pytest.approx(5, abs=1e-3))


@pytest.mark.parametrize("note", ["", "["])
def test_a_key_that_comes_twice_means_its_last_value_whatever_else_is_there(make_bench, note):
    payload = b'{"id": "first", ' + json.dumps({"values": GOOD, "note": note, "id": "last"}).encode()[1:]
    assert make_bench().send(payload)["id"] == "last"


def test_a_whole_number_of_64_bits_is_an_exact_id(make_bench):
    answer = make_bench().send({"id": 2**64 - 1, "values": GOOD})
    assert (answer["quality"], answer["id"]) == ("good", str(2**64 - 1))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        *(({"values": [item, *GOOD[1:]]}, "malformed") for item in (True, False, "1.5", [1], {})),
        *(({"values": [item, *GOOD[1:]]}, "non_finite") for item in (None, 1e300)),
        ({"values": [GOOD[:2], [], *GOOD[2:]]}, "malformed"),
        ({"values": [GOOD]}, "malformed"),
        ({"spectrum": GOOD}, "malformed"),
        ({"values": []}, "axis"),
        ({"values": GOOD, "axis": (AXIS + 20).tolist()}, "axis"),
        ({"values": GOOD[1:], "axis": AXIS.tolist()}, "axis"),
        ({"values": GOOD[:8], "axis": np.linspace(1000, 1310, 8).tolist()}, "axis"),
        ({"values": [*GOOD, None], "axis": [*AXIS, 1320]}, "non_finite"),
    ],
)
def test_an_unusable_spectrum_is_bad_and_keeps_its_id(make_bench, fields, reason):
    answer = make_bench().send({"id": 17, **fields})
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
def test_an_unreadable_label_keeps_the_values_but_is_not_good(make_bench, key, value):
    answer = make_bench().send({key: value, "values": GOOD})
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


@pytest.mark.parametrize("number", [np.nan, -np.inf, 10**30])
def test_a_number_that_json_parsers_do_not_agree_on_is_malformed(make_bench, number):
    assert make_bench().send({"values": [number, *GOOD[1:]]})["reasons"] == ["malformed"]


def test_a_faulty_channel_counts_even_if_the_model_leaves_it_out(make_bench):
    payload = np.array([*GOOD, np.nan], "<f4").tobytes()
    assert make_bench(axis=[*AXIS, 1320]).send(payload, decode_float32)["reasons"] == ["non_finite"]


def test_only_a_jump_forward_in_seq_is_a_gap(make_bench):
    bench, missed = make_bench(), []
    for seq in (7, 8, 11, 11, 0, "x", 1, 3):
        bench.read(seq=seq)
        missed.append(bench.line.missed_readings)
    assert missed == [0, 0, 2, 2, 2, 2, 2, 3]


def test_a_fault_of_our_own_costs_one_reading_only(make_bench, monkeypatch):
    bench = make_bench()
    model = bench.line.product.model

    def fragile(spectra, assess=model.assess):
        assert spectra.max() < 100
        return assess(spectra)

    monkeypatch.setattr(model, "assess", fragile)
    records = bench.lines.handle([bench.event(each) for each in (GOOD, [999, *GOOD[1:]], spectrum(4))])
    assert [each.result.reasons for each in records] == [(), ("internal",), ()]


def test_a_result_comes_back_from_its_json_as_it_was(make_bench):
    bench = make_bench(adjust={"fat": {"bias": 1}}, alarms={"readings": 1, "raise_at": 1, "clear_at": 0})
    labels = {"id": "a", "time": 1.7e9 + 0.25, "seq": 0, "product": "skim"}
    for each in bench.lines.handle(
        [bench.event(one) for one in (GOOD, b"?", {"values": spectrum(9), **labels})]
    ):
        result = each.result._replace(received=round(each.result.received, 3))
        assert Result.from_json(each.json) == result


@pytest.mark.parametrize("padding", [b"\0", b"\r\n\0", b"\0" * 512])
def test_a_c_strings_terminator_makes_no_difference(make_bench, padding):
    bench = make_bench()
    result = bench.send(json.dumps({"id": "a", "values": spectrum()}).encode() + padding)
    assert (result["id"], result["quality"]) == ("a", "good")
    assert bench.lab(b'{"id": "a", "values": {"fat": 4}}' + padding) == "matched"
