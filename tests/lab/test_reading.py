import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from milkwatch.reading import read_spectra, rows, table
from milkwatch.spectra import Spectra
from milkwatch.writing import write_rows, write_table
from milkwatch_edge.errors import InputError

CLEAN = "sample,fat,1000,1002.5,1005\n007,3.9,0.1,0.2,0.3\nb,,-1,2e-3,3\n"
VALUES = [[0.1, 0.2, 0.3], [-1, 0.002, 3]]
seeded = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(*contents):
        paths = [folder / f"{letter}.csv" for letter, _ in zip("abc", contents, strict=False)]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_spectra(paths)

    return read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(CLEAN.rstrip(), id="no final newline"),
        pytest.param("\n" + CLEAN.replace("\n", "\n\n , ,,,\n"), id="blank rows"),
        pytest.param(CLEAN.replace("\n", ",,\n"), id="trailing commas"),
        pytest.param(CLEAN.replace(",", " , "), id="padded"),
        pytest.param('"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"', id="quoted"),
        pytest.param(CLEAN.replace("0.1", "+.1").replace(",3\n", ",03.\n"), id="numbers that are not JSON"),
        pytest.param(CLEAN.replace("b,", CLEAN.splitlines()[0] + "\nb,"), id="header again"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    spectra = read(content)
    assert spectra.axis.tolist() == [1000, 1002.5, 1005]
    assert spectra.values.tolist() == VALUES
    assert spectra.columns == {"sample": ["007", "b"], "fat": ["3.9", ""]}
    assert not spectra.simulated


def test_places_count_the_lines_of_the_file(read):
    spectra = read('sample,1,2\n\n"two\nlines, quoted",1,2\nb,3,4\n')
    assert [place.rsplit("/", 1)[1] for place in spectra.places] == ["a.csv, line 3", "a.csv, line 5"]
    assert spectra.columns["sample"] == ["two\nlines, quoted", "b"]


@pytest.mark.parametrize("cell", ["", "n/a", "1_0", "true", "null", "inf", "1e999", "1 2", '"1,5"', "[1]"])
def test_an_unreadable_channel_is_nan_and_harms_nothing_else(read, cell):
    spectra = read(CLEAN.replace("0.2", cell))
    np.testing.assert_array_equal(spectra.values, [[0.1, np.nan, 0.3], VALUES[1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "a.csv: the file is empty"),
        ("sample,1,2\n", "no spectrum"),
        ("sample,fat\na,1\n", "line 1: found no channels"),
        (CLEAN.replace(",", ";"), "semicolons"),
        (CLEAN.replace(",", ";").replace(".", ","), "semicolons"),
        (CLEAN.replace(",", "\t"), "tabs"),
        ("Milk spectra,2027\n" + CLEAN, "the first row must be the header"),
        (CLEAN.replace("1005", "1002.50"), "column 5: channel 1002.50 is repeated"),
        (CLEAN.replace("1005", "1001"), "column 5: channel 1001 is out of order"),
        (CLEAN.replace("1002.5", "1OO2.5"), "column 4: the header '1OO2.5' stands among the channels"),
        (CLEAN.replace("fat", "Sample"), "columns 1 and 2 are both named 'Sample'"),
        (CLEAN + "c,1,2,3\n", "line 4: the row has 4 cells under 5 headers"),
        (CLEAN.replace("3.9", "3,9"), "line 2: the row has 6 cells under 5 headers"),
        (CLEAN.replace("007", '"007'), "line 2: this is not comma-separated text"),
        ('sample,1,2\na,"0,1","0,2"\n', "line 2: '0,1' has a comma"),
        (CLEAN + "Total,3.9,-0.9,0.202,3.3\n", "line 4: the total of the rows above is no spectrum"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}: cannot read"):
            read_spectra([path])


@pytest.mark.parametrize(("module", "limit"), [(rows, "MAX_BYTES"), (table, "MAX_VALUES")])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN)


def test_files_are_joined_by_column_name_and_channel_position(read):
    spectra = read(CLEAN, "1005,1002.5,1000,FAT,simulated\n9,8,7,4.1,TRUE\n")
    assert spectra.values.tolist() == [*VALUES, [7, 8, 9]]
    assert spectra.columns["sample"] == ["007", "b", ""]
    assert spectra.columns["fat"] == ["3.9", "", "4.1"]
    assert spectra.places[2].endswith("b.csv, line 2")
    assert spectra.simulated


def test_files_on_different_axes_are_refused(read):
    with pytest.raises(InputError, match=r"b\.csv: its channels \(3 from 1000 to 1006\) are not those of"):
        read(CLEAN, CLEAN.replace("1005", "1006"))


@seeded
@given(
    values=arrays(np.float64, (2, 3), elements=st.floats(allow_infinity=False)),
    names=st.lists(st.text("=+-@'\" ,\na1é").map(str.strip), min_size=2, max_size=2),
)
def test_a_written_table_reads_back_exactly(read, values, names):
    file = io.StringIO()
    write_table(Spectra(np.array([3, 2.5, 1 / 3]), values, ["", ""], {"=id": names}, simulated=True), file)
    spectra = read(file.getvalue())
    np.testing.assert_array_equal(spectra.values, values)
    assert spectra.axis.tolist() == [3, 2.5, 1 / 3]
    assert spectra.columns["=id"] == names
    assert spectra.simulated


@seeded
@given(st.text('0123.,,,"\n\n -ea\0', max_size=40))
def test_any_text_is_read_or_refused_but_never_crashes(read, body):
    for content in (body, "sample,1,2\n" + body):
        try:
            spectra = read(content)
        except InputError:
            continue
        assert spectra.values.shape == (len(spectra.places), spectra.axis.size)


def test_written_text_is_never_a_formula_and_numbers_stay_numbers():
    file = io.StringIO()
    write_rows([["=1+1", "+a", "-b", "@c", "\t=d", "a\r=e", "-1.5", -2.5, None, np.nan]], file)
    assert file.getvalue() == "'=1+1,'+a,'-b,'@c,'\t=d,\"a\n=e\",-1.5,-2.5,,\n"
