import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from milkwatch.cli.main import main
from milkwatch.cli.summary import print_summary
from milkwatch_edge.formats.cells import write_rows
from milkwatch_edge.model.card import Screened
from milkwatch_edge.model.runner import Model
from tests.rig.tiny_model import AXIS, Q_LIMIT, T2_LIMIT, spectrum, write_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("model") / "tiny.onnx"))


def table(path, rows, axis=AXIS):
    with path.open("w", encoding="utf-8") as file:
        write_rows([["sample", *axis.tolist()], *([name, *values] for name, values in rows.items())], file)
    return str(path)


@pytest.fixture
def predict(model, tmp_path, capsys):
    def predict(*tables, axis=AXIS):
        paths = [table(tmp_path / f"{i}.csv", rows, axis) for i, rows in enumerate(tables)]
        assert main(["predict", model, *paths]) == 0
        return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))

    return predict


def test_predict_gives_the_fixed_columns_with_every_digit(predict):
    (row,) = predict({"007": spectrum(4.123456789, 3)})
    assert ",".join(row) == (
        "sample,fat,fat_low,fat_high,protein,protein_low,protein_high,"
        "t2,t2_limit,q,q_limit,quality,reasons,bands,detail"
    )
    sample, *numbers, quality, reasons, bands, detail = row.values()
    expected = [4.123456789, 4.023456789, 4.223456789, 3, 2.9, 3.1, 0.123456789**2, T2_LIMIT, 0, Q_LIMIT]
    assert list(map(float, numbers)) == pytest.approx(expected, abs=1e-10)
    assert (sample, quality, reasons, bands, detail) == ("007", "good", "", "", "")


def test_rows_keep_their_order_across_files_and_batches(predict):
    fats = np.random.default_rng(0).uniform(3, 5, 600)
    rows = predict(*({f"s{i}": spectrum(fats[i]) for i in part} for part in (range(300), range(300, 600))))
    assert [row["sample"] for row in rows] == [f"s{i}" for i in range(600)]
    assert [float(row["fat"]) for row in rows] == pytest.approx(fats)


@pytest.mark.parametrize("axis", [AXIS[::-1], np.linspace(990, 1320, 101)], ids=["reversed", "finer"])
def test_spectra_are_put_on_the_models_axis(predict, axis):
    (row,) = predict({"a": spectrum(4.5, axis=axis)}, axis=axis)
    assert (float(row["fat"]), row["quality"]) == (pytest.approx(4.5, abs=1e-4), "good")


def test_an_axis_that_does_not_cover_the_models_is_refused(model, tmp_path, capsys):
    assert main(["predict", model, table(tmp_path / "short.csv", {"a": spectrum()[:20]}, AXIS[:20])]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert "short.csv: the axis (1000 to 1190) does not cover" in err


@pytest.mark.parametrize("channel", [5, 32], ids=["used", "unused"])
def test_an_unreadable_channel_gives_one_bad_row(predict, channel):
    axis = np.append(AXIS, 1320)
    whole, broken = spectrum(axis=axis), spectrum(axis=axis)
    broken[channel] = "n/a"
    rows = predict({"a": whole, "b": broken, "c": whole}, axis=axis)
    assert [row["quality"] for row in rows] == ["good", "bad", "good"]
    assert [name for name, cell in rows[1].items() if cell] == ["sample", "quality", "reasons", "detail"]
    assert rows[1]["reasons"] == "non_finite"


def test_an_outlier_has_its_reasons_and_bands(predict):
    (row,) = predict({"a": spectrum(fat=8)})
    assert (row["quality"], row["reasons"], row["bands"]) == ("uncertain", "t2;range:fat", "1000 to 1150")


def test_a_sample_name_does_not_become_a_formula(predict):
    assert predict({"=1+1": spectrum()})[0]["sample"] == "'=1+1"


@pytest.fixture
def command(model, tmp_path):
    return [
        sys.executable,
        "-m",
        "milkwatch",
        "predict",
        model,
        table(tmp_path / "a.csv", {"Zoë": spectrum()}),
    ]


def test_results_are_utf_8_in_any_locale(command):
    ended = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert ended.stdout.decode("utf-8").splitlines()[1].startswith("Zoë,")


def test_a_closed_pipe_is_quiet(command):
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_inspect_prints_the_card_as_json(model, capsys):
    assert main(["inspect", model, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == Model.load(model).card.model_dump(mode="json")


def test_inspect_gives_each_targets_figures_and_says_simulated(model, capsys):
    assert main(["inspect", model]) == 0
    out = " ".join(capsys.readouterr().out.split())
    for expected in ("simulated", "fat 10 0.05 0.05 0.990 2 to 6", "T² 9 and Q 0.0001, at 99%"):
        assert expected in out


def test_the_summary_lists_every_screened_row_as_plain_text(model):
    card = Model.load(model).card
    screened = [Screened(row=i, sample="[/b]\x1b[2J", target=None, reason=f"reason {i}") for i in range(40)]
    training = card.training.model_copy(update={"screened": screened, "simulated": False})
    file = io.StringIO()
    print_summary(card.model_copy(update={"training": training}), file)
    out = file.getvalue()
    assert [int(line.split()[-1]) for line in out.splitlines() if "[/b]" in line] == [*range(40)]
    assert "\x1b" not in out
    assert "simulated" not in out
