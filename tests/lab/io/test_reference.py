"""Lab results joined to spectra."""

import numpy as np
import pytest

from milkwatch.columns import numbers
from milkwatch.io import Input, read_spectra
from milkwatch_edge.errors import InputError

SPECTRA = """sample,time,400,402
007_1,2027-01-02T10:00,1,2
007_2,2027-01-02T10:01,1,3
7_1,2027-01-02T11:00,1,4
VAT15_1,2027-01-02T12:00,1,5
"""


@pytest.fixture
def join(tmp_path):
    def join(results, **settings):
        (tmp_path / "spectra.csv").write_text(SPECTRA)
        (tmp_path / "lab.csv").write_text(results)
        return read_spectra(tmp_path, Input(replicates=r"_\d+", **settings), reference=tmp_path / "lab.csv")

    return join


def test_results_join_by_sample_and_what_is_left_over_is_shown(join):
    spectra = join("Lab report;May\n\nSample ID;Fat;Protein\n007;3,9;n/a\nvat15;-;3,3\nVAT16;4;3\n")
    assert spectra.columns["sample"] == ["007", "007", "7", "VAT15"]
    assert spectra.columns["Fat"] == ["3.9", "3.9", "", ""]
    assert spectra.columns["Protein"] == ["", "", "", "3.3"]
    assert "Spectra without a result (1): 7." in spectra.notes
    assert "Results without a spectrum (1): 'VAT16' (line 6)." in spectra.notes


def test_conflicting_results_are_left_blank_and_agreeing_ones_kept(join):
    spectra = join("sample,fat,protein\n7,3.9,3.3\n7,4.2,3.30\n")
    assert (spectra.columns["fat"][2], numbers(spectra, "protein")[2]) == ("", 3.3)
    assert "Conflicting values, left blank (1): fat is '3.9' at" in spectra.notes[-1]


def test_a_slip_is_named_with_its_cell_in_the_reference(join):
    spectra = join("sample,fat\n007,3.9\n7,<0.1\n").take(np.array([2]))
    with pytest.raises(InputError, match=r"lab\.csv, line 3, column 'fat': '<0\.1'"):
        numbers(spectra, "fat")


def test_a_result_joins_the_nearest_sample_within_the_window(join):
    results = "Date,Time,fat\n02/01/2027,10:04,3.9\n02/01/2027,11:20,4.1\n02/01/2027,11:30,5\n"
    assert join(results, dates="day-first").columns["fat"] == ["3.9", "3.9", "", ""]
    wide = join(results, dates="day-first", window=30)
    assert wide.columns["fat"] == ["3.9", "3.9", "4.1", ""]
    assert any("equally near two samples" in note for note in wide.notes)


def test_a_join_by_time_needs_no_order_and_passes_over_blank_times(tmp_path):
    (tmp_path / "x.csv").write_text("time,400,402\n2027-01-02T12:00,1,2\n,1,3\n2027-01-02T10:00,1,4\n")
    (tmp_path / "lab.csv").write_text("time,fat\n,1\n2027-01-02T12:09,2\n2027-01-02T09:51,3\n")
    assert read_spectra(tmp_path, reference=tmp_path / "lab.csv").columns["fat"] == ["2", "", "3"]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ("sample,fat\nA,1\n", "no result matches a spectrum by sample"),
        ("vat,fat\nA,1\n", "--column sample=HEADER"),
        ("time,fat\n2027-01-02T10:00Z,1\n", "only one set has a zone"),
        ("sample,fat\n007,3,9\n", "line 2: the row has 3 cells under 2 headers"),
        ("sample;fat;protein\n007;1.234;3,3\n", r"line 2, column 'fat': '1\.234' could be"),
    ],
)
def test_results_that_could_be_joined_or_read_wrongly_are_refused(join, results, message):
    with pytest.raises(InputError, match=message):
        numbers(join(results), "fat")
