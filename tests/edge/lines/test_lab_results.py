"""Which reading a lab result belongs to, and what becomes of it."""

import codecs
import json

import pytest

from tests.rig.tiny_model import spectrum

FAT = {"fat": 3.9}


def errors(bench, target="fat"):
    (feedback,) = bench.line.feedback.values()
    return feedback.biases[target].errors if target in feedback.biases else ()


@pytest.mark.parametrize("restart", [False, True], ids=["same batch", "days later"])
@pytest.mark.parametrize("by", ["uid", "id", "time", "id time"])
def test_a_result_finds_its_reading(make_bench, by, restart):
    bench = make_bench()
    _, wanted, _ = (bench.read(4 + n, id=n, time=bench.now + 7 * n) for n in (-1, 0, 1))
    if restart:
        bench.restart()
        bench.elapsed += 3 * 86400
    assert bench.lab(values=FAT, **{name: wanted[name] for name in by.split()}) == "matched"
    assert errors(bench) == pytest.approx([0.1])


@pytest.mark.parametrize(
    ("names", "outcome"),
    [
        ({"id": "twice"}, "ambiguous"),
        ({"id": "twice", "time": 3}, "matched"),
        ({"time": 3}, "ambiguous"),
        ({"time": 1020}, "matched"),
        ({"time": 1031}, "unmatched"),
        ({"id": "once", "time": 1000}, "unmatched"),
        ({"id": "never"}, "unmatched"),
        ({"uid": "never", "id": "once"}, "unmatched"),
        ({"uid": "", "id": "once"}, "matched"),
    ],
)
def test_only_a_result_with_one_possible_reading_is_used(make_bench, names, outcome):
    bench = make_bench()
    start = bench.now - 2000
    bench.read(id="twice", time=start)
    bench.store.commit()
    bench.read(id="once", time=start + 7)
    bench.read(id="twice", time=start + 1000)
    times = {"time": start + names["time"]} if "time" in names else {}
    assert bench.lab(values=FAT, **names | times) == outcome
    assert len(errors(bench)) == (outcome == "matched")
    assert len(bench.audit(f"lab result {outcome}")) == (outcome != "matched")


def test_repeated_corrected_added_and_withdrawn_values(make_bench):
    bench = make_bench()
    bench.read(id="a")
    for values, outcome, fat, protein in [
        ({"fat": 3.9}, "matched", [0.1], []),
        ({" Fat": 3.9}, "repeated", [0.1], []),
        ({"protein": 3.1}, "matched", [0.1], [-0.1]),
        ({"fat": 4.0}, "corrected", [0], [-0.1]),
        ({"fat": None}, "corrected", [], [-0.1]),
        ({"fat": None}, "repeated", [], [-0.1]),
        ({"urea": 25}, "flagged", [], [-0.1]),
        ({"UREA": 25}, "repeated", [], [-0.1]),
        ({"protein": None, "urea": None}, "corrected", [], []),
    ]:
        assert bench.lab(id="a", values=values) == outcome, values
        assert errors(bench) == pytest.approx(fat)
        assert errors(bench, "protein") == pytest.approx(protein)
        bench.restart()
    assert len(bench.audit("lab result corrected")) == 3


@pytest.mark.parametrize(
    "payload",
    [
        b"{",
        b"[]",
        b"\xff",
        b"[" * 50_000,
        b" " * 70_000,
        {"id": "a"},
        {"values": FAT},
        {"id": "", "uid": "", "time": "", "values": FAT},
        {"id": ["a"], "values": FAT},
        {"time": "2027-01-02 10:00", "values": FAT},
        {"id": "a", "values": {}},
        {"id": "a", "values": {"fat": 3.9, "FAT": 4.9}},
        *({"id": "a", "values": {"fat": v}} for v in ("3,9", True, float("nan"), 1e300, 10**400, [3.9])),
    ],
    ids=lambda payload: str(payload)[:50],
)
def test_a_malformed_result_is_counted_and_changes_nothing(make_bench, payload):
    bench = make_bench()
    bench.read(id="a")
    assert bench.lab(payload) == "malformed"
    assert errors(bench) == ()
    assert len(bench.audit("lab result malformed")) == 1


def test_a_byte_order_mark_a_local_time_and_another_spelling_make_no_difference(make_bench, make_model):
    bench = make_bench(timezone="Europe/Paris", model=make_model("solids", {"name": "total_solids"}))
    bench.read(time="2026-01-02T10:00:00Z")
    message = json.dumps({"time": "2026-01-02 11:00", "values": {"Total Solids": 3.9}})
    assert bench.lab(codecs.BOM_UTF8 + message.encode()) == "matched"
    assert errors(bench, "total_solids") == pytest.approx([0.1])


@pytest.mark.parametrize("value", [39, 0.039, -1, 9e29])
def test_an_impossible_value_is_refused_with_the_reason_and_the_others_are_used(make_bench, value):
    bench = make_bench(max_correction={"fat": 1})
    for _ in range(5):
        assert bench.lab(uid=bench.read()["uid"], values={"fat": value, "protein": 3}) == "impossible"
    assert (errors(bench), len(errors(bench, "protein")), bench.audit("correction")) == ((), 5, [])
    assert f"fat of {value:g} is not within 0.85 to 10.15" in bench.audit("lab result impossible")[0]


def test_a_value_beyond_the_calibration_is_possible_near_its_reading_and_zero_near_the_range(
    make_bench, make_model
):
    bench = make_bench()
    assert bench.lab(uid=bench.read(11)["uid"], values={"fat": 13}) == "flagged"
    bench.reload(model=make_model("skim", {"minimum": 0.05}))
    assert bench.lab(uid=bench.read()["uid"], values={"fat": 0}) == "impossible"
    assert bench.audit("lab result impossible")[0].endswith(
        "fat is 0; send nothing for a result that is pending"
    )
    assert bench.lab(uid=bench.read(0.1)["uid"], values={"fat": 0}) == "flagged"


@pytest.mark.parametrize(("value", "reasons"), [(11, ["scatter:fat"]), (40, []), (0, [])])
def test_refused_values_that_look_real_cast_doubt_on_the_readings_until_one_fits(make_bench, value, reasons):
    bench = make_bench()
    for _ in range(3):
        assert (result := bench.read())["quality"] == "good"
        assert bench.lab(uid=result["uid"], values={"fat": value}) == "impossible"
    bench.restart()
    assert bench.read()["reasons"] == bench.alarms() == reasons
    bench.check(0)
    assert bench.read()["quality"] == "good"


def test_a_name_that_no_target_has_is_reported(make_bench):
    bench = make_bench()
    assert bench.lab(uid=bench.read()["uid"], values={"fat": 4, "protien": 3}) == "matched"
    assert bench.audit("lab name unknown") == ["'protien' is not among the targets, fat, protein"]
    assert bench.line.unknown_lab_names == 1


def test_a_reading_holds_a_bounded_number_of_lab_values(make_bench):
    bench = make_bench()
    bench.read(id="a")
    assert bench.lab(id="a", values={f"n{n}": 1 for n in range(100)}) == "flagged"
    assert bench.lab(id="a", values=FAT) == "malformed"


def test_an_outlier_or_a_bad_settling_or_frozen_reading_tests_no_model(make_bench):
    bench = make_bench(alarms={"raise_at": 1, "clear_at": 0, "readings": 1})
    unfair = [bench.read(9), bench.send(b"?")]
    bench.state(mode="cleaning")
    unfair.append(bench.read())
    bench.state(mode="production")
    unfair.append(bench.read())
    bench.elapsed += 60
    unfair.append([bench.read(values=spectrum(5)) for _ in range(2)][-1])
    assert "frozen" in unfair[-1]["alarms"]
    assert {bench.lab(uid=result["uid"], values=FAT) for result in unfair} == {"flagged"}
    assert errors(bench) == ()
