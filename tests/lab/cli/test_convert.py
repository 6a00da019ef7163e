"""Labs' own files, through the commands."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import openpyxl
import pytest

from milkwatch.cli.main import main
from milkwatch.columns import numbers, times
from milkwatch.io import Input, read_spectra
from milkwatch.io.table import save_table
from milkwatch.train import train
from milkwatch_edge.errors import InputError
from tests.rig.manual import ROOT
from tests.rig.milk import QUICK, table

MILK = table(40)
KULEUVEN = ROOT / "models/kuleuven.toml"
RECIPE = """folds = 3
input = { channels = "p", axis = AXIS, columns = { sample = "Vat" } }
units = { axis = "cm-1", signal = "absorbance" }
search = { name = "fixed", pipelines = [{ regressor = "ridge" }] }
"""


def save(path, rows):
    text = "".join(";".join(str(cell).replace(".", ",") for cell in row) + "\r\n" for row in rows)
    path.write_text(text, "cp1252", newline="")
    return path


def run(*arguments):
    return main([*map(str, arguments)])


def predictions(capsys, model, *spectra):
    capsys.readouterr()
    assert run("predict", model, *spectra) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The same milk as a plain table and as a lab has it, and a model of each."""
    folder, names = tmp_path_factory.mktemp("lab"), MILK.columns["sample"]
    save_table(MILK, folder / "plain.csv")
    header = ["Vat", *(f"p{n}" for n in range(MILK.axis.size))]
    rows = ([name, *values] for name, values in zip(names, MILK.values.tolist(), strict=True))
    save(folder / "export.txt", [["Molkerei Müller"], header, *rows])
    save(folder / "lab.csv", [["Sample", "fat"], *sorted(zip(names, MILK.columns["fat"], strict=True))[::-1]])
    (folder / "recipe.toml").write_text(RECIPE.replace("AXIS", str(MILK.axis.tolist())))
    files = (folder / "export.txt", "--reference", folder / "lab.csv", "--recipe", folder / "recipe.toml")
    assert run("train", *files, "--target", "fat", "--out", folder / "lab.onnx") == 0
    (folder / "plain.onnx").write_bytes(train(MILK, ["fat"], name="plain", recipe=QUICK)[0])
    return folder


def test_a_labs_files_give_the_same_model_and_predictions_as_the_plain_table(lab, capsys):
    expected = predictions(capsys, lab / "plain.onnx", lab / "plain.csv")
    for name in ("export.txt", "plain.csv"):
        assert predictions(capsys, lab / "lab.onnx", lab / name) == expected
    assert run("validate", lab / "lab.onnx", lab / "export.txt", "--reference", lab / "lab.csv") == 0


def test_an_unreadable_file_or_row_is_one_bad_row(lab, tmp_path, capsys):
    points = [*zip(MILK.axis.tolist(), MILK.values[0].tolist(), strict=True)]
    save(tmp_path / "a.txt", points[::-1])
    (tmp_path / "b.txt").write_bytes(bytes(100))
    save(tmp_path / "c.txt", points[:20])
    (tmp_path / "d.csv").write_text("\n".join((lab / "plain.csv").read_text().splitlines()[:3])[:-200])
    rows = predictions(capsys, lab / "lab.onnx", tmp_path)
    assert [row["reasons"] == "malformed" for row in rows] == [False, True, True, False, True]
    assert rows[0]["fat"] == rows[3]["fat"] != ""
    assert "b.txt" in rows[1]["detail"]


@pytest.mark.parametrize("header", [("nm", "y"), ("cm-1", "Transmittance")])
def test_spectra_of_another_kind_than_the_models_are_refused(lab, tmp_path, capsys, header):
    path = save(tmp_path / "a.txt", [header, *zip(MILK.axis.tolist(), MILK.values[0].tolist(), strict=True)])
    assert run("predict", lab / "lab.onnx", path) == 2
    assert "and the model is for" in capsys.readouterr().err


def test_a_workbook_reads_as_its_one_sheet_of_spectra(tmp_path):
    book, milk = openpyxl.Workbook(), replace(MILK, values=MILK.values.round(6))
    book.active.append(["Notes"])
    sheet = book.create_sheet("Scans")
    sheet.append(["Sample", *(f"{x} cm-1" for x in milk.axis)])
    for name, values in zip(["007", 8], milk.values.tolist(), strict=False):
        sheet.append([name, *values])
    book.save(path := tmp_path / "milk.xlsx")
    spectra = read_spectra(path)
    assert (spectra.columns, spectra.unit) == ({"Sample": ["007", "8"]}, "cm-1")
    np.testing.assert_array_equal(spectra.values, milk.values[:2])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="name one with --sheet"):
        read_spectra(path)
    assert len(read_spectra(path, Input(sheet="scans"))) == 2


def test_a_workbook_may_mix_numbers_with_text_that_has_decimal_commas(tmp_path):
    book = openpyxl.Workbook()
    for row in (["sample", "fat", 400, 402, 404], ["1,5", 3.95, "0,5377", 0.25, "-0,125"]):
        book.active.append(row)
    book.save(path := tmp_path / "milk.xlsx")
    spectra = read_spectra(path)
    assert (spectra.values.tolist(), spectra.columns["sample"]) == ([[0.5377, 0.25, -0.125]], ["1,5"])


@pytest.mark.parametrize(
    ("strays", "reach"),
    [
        (["XFD1048576"], "row 1048576 and column XFD"),
        (["A900000"], "row 900000 and column K"),
        (["XFD2", "A5000"], "row 5000 and column XFD"),
    ],
)
def test_a_far_stray_cell_is_named_and_spoils_only_its_own_sheet(tmp_path, strays, reach):
    book, path = openpyxl.Workbook(), tmp_path / "milk.xlsx"
    book.active.append(["sample", *range(400, 420, 2)])
    book.active.append(["a", *range(10)])
    clean = book.copy_worksheet(book.active)
    for cell in strays:
        book.active[cell], clean[cell].number_format = "checked", "0.00"
    book.save(path)
    with pytest.raises(InputError, match=f"sheet 'Sheet': its cells reach to {reach},"):
        read_spectra(path)
    assert read_spectra(path, Input(sheet=clean.title)).values.tolist() == [[*range(10)]]


def test_convert_says_what_it_understood_and_writes_no_formula(tmp_path, capsys):
    rows = [["sample", "fat", "400 nm", "402 nm"], ["=1+1", "<1", 0.5, 1], ["b", 3.9, 1.5, 2]]
    source = save(tmp_path / "in.csv", rows)
    assert run("convert", source, "--out", tmp_path / "out.csv") == 0
    assert (tmp_path / "out.csv").read_text() == "sample,fat,400.0,402.0\n'=1+1,<1,0.5,1.0\nb,3.9,1.5,2.0\n"
    said = capsys.readouterr().out
    assert all(words in said for words in ("semicolons", "2 from 400 to 402 nm", "'<1' at"))
    for given in (source, tmp_path, tmp_path / "*.csv"):
        assert run("convert", given, "--out", source) == 2


def test_every_real_file_reads_to_its_expected_values(shared_data):
    for name, expected in json.loads((shared_data / "files/expected.json").read_text()).items():
        if "points" in expected:
            spectra = read_spectra(shared_data / "files" / name)
            assert spectra.values.shape == (expected["spectra"], expected["points"]), name
            found = (*spectra.axis[[0, -1]], spectra.values[0, 0])
            assert found == pytest.approx([expected[key] for key in ("first_x", "last_x", "first_y")]), name


def test_the_diesel_files_join_into_the_published_table(shared_data):
    files, clean = shared_data / "files", read_spectra(shared_data / "regression/diesel.csv")
    spectra = read_spectra(
        files / "diesel_spec_title_rows.csv", reference=files / "diesel_prop_title_rows.csv"
    )
    np.testing.assert_array_equal(spectra.values, clean.values)
    theirs = ("BP50", "CN", "D4052", "FLASH", "FREEZE", "TOTAL", "VISC")
    for name, ours in zip(theirs, [*clean.columns][2:], strict=True):
        np.testing.assert_array_equal(numbers(spectra, name), numbers(clean, ours))


def test_the_ku_leuven_recipe_reads_the_deposit(shared_data, tmp_path):
    deposit, out = shared_data / "files/kuleuven_data_table.csv.gz", tmp_path / "milk.csv"
    assert run("convert", deposit, "--recipe", KULEUVEN, "--out", out) == 0
    spectra, clean = (
        read_spectra(out),
        read_spectra(shared_data / "regression/milk_nir.csv").take(np.arange(2)),
    )
    assert spectra.values.shape == (1224, 256)
    np.testing.assert_allclose(spectra.axis, clean.axis)
    np.testing.assert_allclose(spectra.values[:2], clean.values, rtol=1e-5)
    np.testing.assert_array_equal(numbers(spectra, "protein")[:2], numbers(clean, "protein"))
    np.testing.assert_array_equal(times(spectra)[:2], times(clean))
