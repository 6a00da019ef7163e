import pickle

import numpy as np
import pytest

from milkwatch import columns
from milkwatch.data.spectra import Location, Spectra
from milkwatch_edge.errors import InputError


def table(name, *cells):
    places = [Location("milk.csv", row + 2) for row in range(len(cells))]
    return Spectra(np.array([1.0, 2.0]), np.zeros((len(cells), 2)), places, {name: cells})


@pytest.mark.parametrize("name", ["total_solids", "TOTAL  SOLIDS", "TotalSolids"])
def test_a_name_matches_whatever_its_case_or_spacing(name):
    assert columns.has(table("Total Solids", "12"), name)
    assert columns.text(table("Total Solids", "12"), name) == ("12",)


def test_an_unknown_name_lists_the_columns():
    with pytest.raises(InputError, match=r"milk\.csv: there is no column 'fta'; the columns are: fat"):
        columns.text(table("fat", "1"), "fta")


def test_the_source_is_the_first_rows_file_whatever_its_name():
    place = pickle.loads(pickle.dumps(Location("dairy, line 2.spc", suffix=", spectrum 1")))
    assert place == "dairy, line 2.spc, spectrum 1"
    assert columns.source(Spectra(np.ones(2), np.ones((1, 2)), [place])) == "dairy, line 2.spc"


def test_a_blank_number_is_nan():
    np.testing.assert_array_equal(
        columns.numbers(table("fat", " 3.9", "", "n/a", "-", "-1e1"), "fat"), [3.9, *[np.nan] * 3, -10]
    )


@pytest.mark.parametrize("cell", ["<0.1", "3,9", "3_9", "inf", "1e999"])
def test_an_unreadable_number_is_named_with_its_cell(cell):
    with pytest.raises(InputError, match=f"line 3, column 'fat': '{cell}'"):
        columns.numbers(table("fat", "1", cell), "fat")


def test_an_unnamed_row_gets_its_number_but_never_another_samples_name():
    assert columns.samples(table("fat", "1", "2")) == ["1", "2"]
    assert columns.samples(table("Sample", "007", "", "4", "")) == ["007", "2", "4", "row 4"]


def test_times_are_epoch_seconds():
    zoned = table("time", "1970-01-01T00:01:00Z", "", "1970-01-01 02:00:01+02:00")
    np.testing.assert_array_equal(columns.times(zoned), [60, np.nan, 1])
    assert columns.times(table("time", "1970-01-02")).tolist() == [86400]
    assert columns.times(table("fat", "1")) is None


@pytest.mark.parametrize("cell", ["01/02/2027", "1701011200123", "2027-13-01T00:00Z", "2027-01-02T10:00"])
def test_a_time_that_could_be_misread_is_named_with_its_cell(cell):
    with pytest.raises(InputError, match="line 3, column 'time'"):
        columns.times(table("time", "2027-01-02T09:00Z", cell))
