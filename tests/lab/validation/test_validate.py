import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from milkwatch.cli.main import main
from milkwatch.data.spectra import fingerprints
from milkwatch.validation.figures import class_result
from milkwatch_edge.formats.cells import write_rows
from milkwatch_edge.model.card import Classes, Training
from milkwatch_edge.model.verdict import Classification, Verdict, bad
from tests.rig.tiny_model import AXIS, spectrum, write_model

TRAINED = [spectrum(fat) for fat in (3.01, 4.01, 5.01)]


def row(reads, **cells):
    return cells, spectrum(reads)


def spread(error=0.04, count=20):
    fats = np.linspace(3, 5, count).tolist()
    return [row(fat + error * (-1) ** i, sample=f"s{i}", fat=fat) for i, fat in enumerate(fats)]


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def files(tmp_path):
    marks = " ".join(fingerprints(np.array(TRAINED)))
    training = Training(sha256="", rows=10, samples=10, folds="none", fingerprints=marks)
    model = write_model(tmp_path / "tiny.onnx", training=training)

    def files(rows, step=1):
        names = list(dict.fromkeys(name for cells, _ in rows for name in cells))
        lines = [[*map(cells.get, names), *values[::step]] for cells, values in rows]
        with (tmp_path / "lab.csv").open("w") as file:
            write_rows([[*names, *AXIS.tolist()[::step]], *lines], file)
        return [str(model), str(tmp_path / "lab.csv")]

    return files


@pytest.fixture
def validate(files, capsys):
    """Runs the command for its text and for its JSON."""

    def validate(rows, *options, status=0, step=1):
        argv = ["validate", *files(rows, step), *options]
        assert main(argv) == status
        text = capsys.readouterr().out
        assert main([*argv, "--json"]) == status
        return text, strict(capsys.readouterr().out)

    return validate


def test_the_command_gives_json_and_sets_its_exit_status(files):
    argv = [sys.executable, "-m", "milkwatch", "validate", *files(spread()), "--json", "--limit", "Fat=0.03"]
    ended = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (1, "Skipped protein: the table has no such column.\n")
    assert strict(ended.stdout)["targets"]["fat"]["figures"]["rmsep"] == pytest.approx(0.04)


def test_a_sound_model_passes(validate):
    text, found = validate(spread(), "--limit", "fat=0.05")
    assert found["targets"]["fat"]["passed"]
    assert "The limit of 0.05 is met" in text
    assert "RMSEP is 0.04 on 20 samples. The tests find no significant fault." in text
    tests = found["targets"]["fat"]["tests"]
    for name, start in {"bias": "  ± ", "sep": "  up to ", "slope": "  1 ± "}.items():
        assert f"{start}{tests[name]['limit']:.3g} " in text


def test_faults_are_named_in_plain_words(validate):
    text, found = validate([row(1.3 * fat - 0.9, fat=fat) for fat in np.linspace(3, 5, 12).tolist()])
    assert not found["targets"]["fat"]["passed"]
    for words in ("reads 0.3 too high", "SEP is 0.197", "slope of 0.7692", "intervals hold only"):
        assert words in text


def test_flagged_readings_count_and_good_ones_are_shown_apart(validate):
    _, found = validate([*spread(count=8), row(9, fat=8), ({"fat": 4}, [1.0] * AXIS.size)])
    fat = found["targets"]["fat"]
    assert (found["good"], found["uncertain"], found["bad"], found["flagged"]) == (8, 1, 1, 0.2)
    assert (fat["figures"]["samples"], fat["figures"]["coverage"]) == (9, pytest.approx(8 / 9))
    assert (fat["good"]["samples"], fat["good"]["rmsep"]) == (8, pytest.approx(0.04))


@pytest.mark.parametrize(
    ("usable", "unusable", "why"),
    [
        (3, 197, "197 of the 200 readings of new samples are bad"),
        (37, 2, "2 of the 39 readings of new samples are bad"),
        (19, 0, "it takes 20 samples that were not in training, and there are 19"),
        (38, 2, None),
    ],
)
def test_a_limit_is_met_only_on_enough_samples_nearly_all_usable(validate, usable, unusable, why):
    flat = [({"sample": f"flat{i}", "fat": 4}, [1.0] * AXIS.size) for i in range(unusable)]
    text, found = validate([*spread(count=usable), *flat], "--limit", "fat=0.05", status=1 if why else 0)
    assert found["targets"]["fat"]["acceptance"]["met"] == (why is None)
    assert (why or "The limit of 0.05 is met") in " ".join(text.split())


def test_unreadable_rows_count_against_a_limit_though_their_references_are_lost(files, capsys):
    model, table = files(spread())
    with Path(table).open("a") as file:
        file.writelines(f"cut{i},4,0.1,0.2\n" for i in range(5))
    assert main(["validate", model, table, "--limit", "fat=0.05"]) == 1
    assert "5 of the 25 readings" in " ".join(capsys.readouterr().out.split())


def test_many_bad_readings_are_a_fault_without_a_limit_too(validate):
    _, found = validate([*spread(), *[({"fat": 4}, [1.0] * AXIS.size)] * 5])
    assert not found["targets"]["fat"]["passed"]


def test_replicates_share_a_reference_and_cannot_average_their_way_under_a_limit(validate):
    fats = np.linspace(3, 5, 20).tolist()
    rows = [row(fat + 0.08, sample=f"s{fat}", fat=fat) for fat in fats]
    rows += [row(fat - 0.08, sample=f"s{fat}") for fat in fats]
    text, found = validate(rows, "--limit", "fat=0.05", status=1)
    figures = found["targets"]["fat"]["figures"]
    assert [figures[name] for name in ("samples", "rmsep", "single_rmsep", "repeatability")] == pytest.approx(
        [20, 0, 0.08, 0.08 * 2**0.5]
    )
    assert "Repeatability" in text


@pytest.mark.parametrize("step", [1, -1])
def test_training_spectra_are_noticed_and_cannot_meet_a_limit(validate, step):
    seen = [({"sample": f"t{i}", "fat": 3.01 + i}, values) for i, values in enumerate(TRAINED)]
    text, _ = validate(seen, "--limit", "fat=1", status=1, step=step)
    assert "3 of these 3 spectra were in the training data" in text
    _, found = validate([*seen, row(3, sample="t0"), *spread()], "--limit", "fat=0.039", status=1, step=step)
    fat = found["targets"]["fat"]
    assert (found["in_training"], fat["unseen"]["samples"]) == (3, 20)
    assert fat["figures"]["rmsep"] < 0.039


def test_the_chart_follows_time_and_not_the_table(validate):
    rows = [row(4 + 0.02 * (day > 3), fat=4.01, time=f"2027-01-{day:02}") for day in range(12, 0, -1)]
    text, found = validate([*rows, row(5, fat=4)])
    points = found["targets"]["fat"]["chart"]["points"]
    assert [point["rules"] for point in points] == [[]] * 11 + [["nine_on_one_side"]]
    assert points[-1]["time"] == "2027-01-12T00:00:00Z"
    assert "nine points in a row" in text


@pytest.mark.parametrize(
    "rows",
    [
        [row(4, fat=4)],
        [row(4, fat=4, time="")] * 5,
        [row(4, fat=fat) for fat in (3, 4, 5)],
        [row(fat, fat=0) for fat in (3, 4, 5)],
        [row(1e25, fat=4), row(4, fat=4)],
    ],
)
def test_degenerate_tables_give_nulls_and_never_nan(validate, rows):
    text, found = validate(rows)
    assert found["targets"]["fat"]["figures"]["slope"] is None
    assert "nan" not in text


def test_levels_and_series_give_an_accuracy_profile(validate):
    rows = [row(reads, fat=0, level="blank", day=1) for reads in (-0.01, 0, 0.01)]
    rows += [
        row(fat + 0.1 + error, fat=fat, level=f"{fat:.{day}f}", day=day)
        for fat in (4, 0.5, 2)
        for day in (1, 2, 3)
        for error in (-0.01, 0, 0.01)
    ]
    text, found = validate([*rows, row(5, fat=3)], "--level", "level", "--series", "day", "--tolerance", "10")
    profile = found["targets"]["fat"]["profile"]
    levels = profile["levels"]
    assert [level["recovery_percent"] for level in levels] == pytest.approx([120, 105, 102.5])
    assert [level["repeatability_percent"] for level in levels] == pytest.approx([2, 0.5, 0.25])
    assert [level["accepted"] for level in levels] == [False, True, True]
    assert (profile["lod"], profile["lloq"], profile["uloq"]) == pytest.approx(
        (0.033, (levels[0]["high"] - 0.5) / 0.1, 4)
    )
    assert (profile["linearity"]["slope"], profile["linearity"]["intercept"]) == pytest.approx((1, 0.1))
    assert "Limit of detection      0.033 (3 blanks)" in text


STUDY = ["--level", "level", "--series", "day"]


@pytest.mark.parametrize(
    ("slope", "fats", "expected"),
    [(0.5, (2, 4), (0.066, 0.2)), (-0.5, (2, 4), (None, None)), (0.5, (2,), (None, None))],
)
def test_detection_and_quantitation_limits_are_3_3_and_10_sigma_over_the_slope(
    validate, slope, fats, expected
):
    rows = [
        row(3 + slope * fat + error, fat=fat, level=fat, day=day)
        for fat in fats
        for day in (1, 2)
        for error in (-0.01, 0.01)
    ]
    blanks = [row(3 + error, fat=0, level="blank", day=1) for error in (-0.01, 0, 0.01)]
    profile = validate([*rows, *blanks], *STUDY)[1]["targets"]["fat"]["profile"]
    assert (profile["lod"], profile["loq"]) == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 8])
def test_the_report_is_written_even_when_a_limit_is_missed(files, tmp_path, count):
    rows = [row(4.1 + i / 100, fat=4, level="a", day=i % 2, time=f"2027-01-0{i + 1}") for i in range(count)]
    options = [
        "--limit",
        "fat=0.05",
        "--report",
        str(tmp_path / "report.html"),
        *(STUDY if count > 1 else []),
    ]
    assert main(["validate", *files(rows), *options]) == 1
    assert "The limit of 0.05 is" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([row(4, sample="a")], [], "lab.csv: nothing to validate for fat: the table has no such column"),
        (spread(), ["--limit", "protein=1"], "nothing to validate for protein"),
        (spread(), ["--limit", "fta=1"], "no target 'fta'; it has fat, protein"),
        (spread(), ["--limit", "fat=1", "--limit", "FAT=2"], "two limits"),
        (spread(), ["--level", "fat"], "needs both"),
        (spread(), ["--report", "lab.csv"], "ends in .html"),
        ([row(4, fat=1e300)], [], "line 2, column 'fat'"),
        ([row(4, fat=4, level="a", day="")], STUDY, "line 2, column 'day': it is blank"),
        ([row(4, fat=4, level="a", day=1)] * 3, STUDY, "at least two series"),
    ],
)
def test_mistakes_exit_2_and_name_the_cause(files, capsys, rows, options, message):
    assert main(["validate", *files(rows), *options]) == 2
    assert message in capsys.readouterr().err


def test_classes_are_scored_by_sample_with_foreign_ones_apart():
    def call(cow):
        label = "cow" if cow > 0.7 else "goat" if cow < 0.3 else None
        chances = {"cow": cow, "goat": 1 - cow}
        called = Classification(label=label, probability=max(chances.values()), probabilities=chances)
        return Verdict("good", classification=called)

    classes = Classes.model_construct(name="species", labels=("cow", "goat"))
    cells = ["cow", "Cow ", "cow", "goat", "sheep", "", "goat"]
    verdicts = [*map(call, (0.4, 0.9, 0.1, 0.2, 0.5, 0.9)), bad("flat", "")]
    found = class_result(classes, cells, np.array([0, 0, 1, 2, 3, 4, 5]), verdicts)
    assert (found.samples, found.confusion, found.foreign) == (3, ((1, 1), (0, 1)), 1)
    shares = found.accuracy, found.balanced_accuracy, found.macro_f1, found.unknown, found.foreign_unknown
    assert shares == pytest.approx((2 / 3, 0.75, 2 / 3, 1 / 6, 1))
