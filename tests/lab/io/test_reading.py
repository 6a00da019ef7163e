import gzip
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from milkwatch.columns import is_blank, numbers, text
from milkwatch.data.spectra import Spectra
from milkwatch.io import Input, read_spectra
from milkwatch.io.table import write_table
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import write_rows

CLEAN = "sample,fat,1000,1002.5,1005\n007,3.9,0.1,0.2,0.3\nb,,-1,2e-3,3\n"
VALUES = [[0.1, 0.2, 0.3], [-1, 0.002, 3]]
seeded = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(*contents, **settings):
        paths = [folder / f"{letter}.csv" for letter, _ in zip("abc", contents, strict=False)]
        for path, body in zip(paths, contents, strict=True):
            path.write_bytes(body if isinstance(body, bytes) else body.encode())
        return read_spectra(paths, Input(**settings))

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
        pytest.param(CLEAN.replace("-1", "(1.0)"), id="negative in brackets"),
        pytest.param(CLEAN.replace("-1", "1.0-").replace(",", ";").replace(".", ","), id="minus last"),
        pytest.param(CLEAN.replace("b,", CLEAN.splitlines()[0] + "\nb,"), id="header again"),
        pytest.param("Milk spectra,2027\nsep=,\n" + CLEAN + "End of report\n", id="title and footer"),
        pytest.param(CLEAN.replace(",", "\t").encode("utf-16"), id="Excel's Unicode text"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), id="decimal commas"),
        pytest.param(
            CLEAN.replace("0.1,0.2,0.3", '"0,1","0,2","0,3"').replace("3.9", '"3,9"'), id="quoted commas"
        ),
        pytest.param(CLEAN.replace("b,,", "b,n/a,").replace(",", "  "), id="spaces"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0), id="gzip"),
        pytest.param(CLEAN.replace(",100", ",X100"), id="R's headers"),
        pytest.param(CLEAN.replace("sample,", ","), id="unnamed samples"),
        pytest.param("sample,007,b\nfat,3.9,-\n1000,0.1,-1\n1002.5,0.2,2e-3\n1005,0.3,3\n", id="columns"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    spectra = read(content)
    assert spectra.axis.tolist() == [1000, 1002.5, 1005]
    assert spectra.values.tolist() == VALUES
    assert spectra.columns == {"sample": ["007", "b"], "fat": ["3.9", ""]}
    assert not spectra.simulated


@pytest.mark.parametrize("line", ["{},{}", "{};{};", "{} {}", '"{}","{}"', "{} nm,{}", " {} , {} "])
@pytest.mark.parametrize(("cell", "value"), [("0.5", 0.5), ("+.5", 0.5), ("n/a", np.nan), ("1e999", np.nan)])
def test_x_y_pairs_read_the_same_however_they_were_saved(read, line, cell, value):
    axis, cells = 400 + np.arange(2500) / 4, ["0.25"] * 2500
    cells[2100] = cell
    spectra = read("\n".join(map(line.format, axis, cells, strict=True)))
    np.testing.assert_array_equal(spectra.axis, axis)
    np.testing.assert_array_equal(spectra.values, [[0.25] * 2100 + [value] + [0.25] * 399])


X = np.arange(1000, 1600, 2)
SHAPES = {
    "noisy": np.random.default_rng(0).normal(0, 0.3, 300).round(4),
    "a smooth band": np.exp(-(((X - 1250) / 150) ** 2)).round(6),
    "rising": (np.linspace(0.1, 0.9, 300) ** 2).round(6),
}
COUNTS = (np.linspace(20, 60, 300) ** 2).round(2)


def pairs(header, line, y, x=X, remark=lambda row: ""):
    return header + "".join(
        line.format(x=a, y=b) + remark(n) + "\n" for n, (a, b) in enumerate(zip(x, y, strict=True))
    )


def assert_is_one_spectrum(spectra, y, x=X):
    assert (spectra.axis.tolist(), spectra.values.tolist()) == (x.tolist(), [y.tolist()])
    assert spectra.columns == {"sample": ["a"]}


@pytest.mark.parametrize("header", ["", "x,y\n", "Wavelength,Absorbance,Remarks\n", "nm,Absorbance,QC\n"])
@pytest.mark.parametrize(
    "remark",
    [lambda row: ",ok", lambda row: "," + "spike, again" * (row == 250), lambda row: ",start" * (row == 0)],
    ids=["every row", "one late row", "first row"],
)
def test_remarks_after_x_y_pairs_are_passed_over(read, header, remark):
    assert_is_one_spectrum(read(pairs(header, "{x},{y}", COUNTS, remark=remark)), COUNTS)


@pytest.mark.parametrize("header", ["nm,vat1,vat2", "nm,Intensity 1,Intensity 2"])
def test_a_failed_spectrum_is_not_taken_for_remarks(read, header):
    spectra = read(pairs(f"{header}\n", "{x},{y},overflow", COUNTS))
    assert np.isnan(spectra.values).all(axis=1).tolist() == [False, True]


def test_a_comma_and_a_space_after_a_whole_position_are_no_decimal_mark(read):
    assert_is_one_spectrum(read(pairs("x, y\n", "{x}, {y}", SHAPES["noisy"])), SHAPES["noisy"])


def test_a_slipped_cell_is_not_taken_for_a_remark(read):
    with pytest.raises(InputError, match="line 251: a number follows the value"):
        read(pairs("", "{x},{y}", COUNTS, remark=lambda row: {7: ",spike", 250: ",5"}.get(row, "")))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("header", ["", "Scan by wavelength\n", "Absorbance,Wavelength (nm)\n"])
@pytest.mark.parametrize("line", ["{y},{x}", "{y},{x},ok"])
def test_y_x_pairs_read_as_x_y_pairs_do(read, shape, header, line):
    spectra = read(pairs(header, line, SHAPES[shape]))
    assert_is_one_spectrum(spectra, SHAPES[shape])
    assert (spectra.unit, spectra.signal) == (("nm", "absorbance") if "nm" in header else (None, None))


@pytest.mark.parametrize(("y", "x"), [(COUNTS, X), (SHAPES["rising"], X / 400)], ids=["counts", "microns"])
def test_where_either_column_could_be_the_axis_a_header_settles_it(read, y, x):
    with pytest.raises(InputError, match=r"line 1: .* may be y,x; say which it is with a header row"):
        read(pairs("", "{y},{x}", y, x))
    assert_is_one_spectrum(read(pairs("y,x\n", "{y},{x}", y, x)), y, x)
    assert_is_one_spectrum(read(pairs("x,y\n", "{y},{x}", y, x)), x, y)


def test_a_unit_above_rising_values_does_not_make_them_the_axis(read):
    assert_is_one_spectrum(read(pairs("XUnits,nm\n", "{x},{y}", COUNTS)), COUNTS)


@pytest.mark.parametrize("cell", ["(3.9)", "3.9-"])
def test_a_marked_result_is_not_taken_for_a_negative(read, cell):
    with pytest.raises(InputError, match=r"line 2, column 'fat': .* or -0\.52, without brackets"):
        numbers(read(CLEAN.replace("3.9", cell)), "fat")


def test_places_count_the_lines_of_the_file(read):
    spectra = read('sample,1,2\n\n"two\nlines, quoted",1,2\nb,3,4\n')
    assert [place.rsplit("/", 1)[1] for place in spectra.places] == ["a.csv, line 3", "a.csv, line 5"]
    assert [place.line for place in spectra.places] == [3, 5]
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
        (CLEAN.replace("1005", "1002.50"), "column 5: channel 1002.5 is repeated"),
        (CLEAN.replace("1005", "1001"), "column 5: channel 1001 is out of order"),
        (CLEAN.replace("1002.5", "1OO2.5"), "column 4: the header '1OO2.5' stands among the channels"),
        (CLEAN.replace("fat", "Sample"), "columns 1 and 2 are both named 'Sample'"),
        *(
            (CLEAN.replace(good, bad), f"column {column}: the header .* stands among the channels")
            for good, column in (("1000", 3), ("1005", 5))
            for bad in (good.replace("0", "O"), "l" + good[1:], good + "x", f"ca. {good}", "#REF!", "n/a")
        ),
        (CLEAN.replace("1000", ""), "column 3: the header '' stands among"),
        ("sample,fat,protein\na,3.9,3.3\nb,4.1,3.2\n", "found no channels"),
        ("id,fat,protein\n1,3.9,3.3\n2,4.1,3.2\n3,4.0,3.1\n", "found no channels"),
        ("about 2.5,0.1\n402,0.2\n404,0.3\n406,0.4\n", "line 1: 'about 2.5' is not a position"),
        ("about 2.5 0.1\n402 0.2\n404 0.3\n406 0.4\n", "line 1: both this row and column 1 could be"),
        ("x;y\nabout 2,5;0,1\n2,6;0,2\n2,7;0,3\n2,8;0,4\n", "line 2: 'about 2,5' is not a position"),
        ("x,y\nca. 3,0.1\n3.1,0.2\n3.2,0.3\n3.3,0.4\n", "line 2: 'ca. 3' is not a position"),
        ("2.2,0.1\n2.3,0.2\n2.4,0.3\nabout 2.5,0.4\n", "line 4: 'about 2.5' is not a position"),
        ("sample,about 2.5,2.6,2.7\na,0.1,0.2,0.3\n", "column 2: the header 'about 2.5' stands among"),
        ("4OO,0.1\n402,0.2\n404,0.3\n406,0.4\n", "line 1: '4OO' is not a position"),
        ("400,0.1\n402,0.2\n404,0.3\n4O6,0.4\n408,0.5\n", "line 4: the row is not a position"),
        ("400,0.1\n402,0.2\n404,0.3\n406\n408,410,0.5\n412,1\n414,1\n", "line 4: the row is not a position"),
        ("".join(f"{x},0.1\n" for x in [*range(400, 440, 2), 438]), "line 21: channel 438 is repeated"),
        ("sample,1,2,3\n" + "".join(f"{x},1,2,3\n" for x in range(400, 450)), "--spectra-in"),
        ("sample,1 nm,2 cm-1\na,1,2\n", "mix nm and cm-1"),
        (CLEAN.encode("utf-16-le"), "name its code page with --encoding"),
        (bytes(range(256)), "export the spectra as text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "compressed file is damaged"),
        (CLEAN + "c,1,2,3\n", "line 4: the row has 4 cells under 5 headers"),
        (CLEAN.replace("3.9", "3,9"), "line 2: the row has 6 cells under 5 headers"),
        (CLEAN.replace("007", '"007'), "line 2: a quote is out of place"),
        (CLEAN + "Total,3.9,-0.9,0.202,3.3\n", "line 4: the total of the rows above is no spectrum"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}: (cannot read|no file)"):
            read_spectra([path])


@pytest.mark.parametrize(("module", "limit"), [("sources", "MAX_BYTES"), ("table", "MAX_VALUES")])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(f"milkwatch.io.{module}.{limit}", 5)
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN)


def test_files_are_joined_by_column_name_and_channel_position(read):
    spectra = read(CLEAN, "1005,1002.5,1000,FAT,simulated\n9,8,7,4.1,TRUE\n")
    assert spectra.values.tolist() == [*VALUES, [7, 8, 9]]
    assert spectra.columns["sample"] == ["007", "b", "b"]  # a lone spectrum is named after its file
    assert spectra.columns["fat"] == ["3.9", "", "4.1"]
    assert spectra.places[2].endswith("b.csv, line 2")
    assert spectra.simulated


def test_files_on_different_axes_are_put_on_their_common_range(read):
    spectra = read(
        *("".join(f"{x},{x / 100}\n" for x in axis) for axis in (range(400, 420, 2), range(423, 404, -2)))
    )
    assert spectra.axis.tolist() == [*range(406, 420, 2)]
    np.testing.assert_allclose(spectra.values, [spectra.axis / 100] * 2)
    assert "common range: 7 from 406 to 418" in spectra.notes[0]


@pytest.mark.parametrize(
    ("header", "message"),
    [("cm-1,Absorbance", "is in cm-1 and .* is in nm"), ("nm,%T", "in transmittance and .* in absorbance")],
)
def test_files_of_different_kinds_are_refused(read, header, message):
    body = "\n400,1\n402,2\n404,3\n"
    with pytest.raises(InputError, match=message):
        read("Wavelength (nm),Absorbance" + body, header + body)


def test_a_folder_or_pattern_is_a_data_set_named_by_its_files(tmp_path):
    for name in ("vat10.txt", "vat2.txt", "007.txt", ".hidden"):
        (tmp_path / name).write_text("400,5 0,25\n401,5 0,5\n402,5 1\n")
    for paths in (tmp_path, f"{tmp_path}/*.txt"):
        spectra = read_spectra(paths)
        assert spectra.columns == {"sample": ["007", "vat2", "vat10"]}
        assert (spectra.axis.tolist(), spectra.values[0].tolist()) == ([400.5, 401.5, 402.5], [0.25, 0.5, 1])


def test_a_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("milkwatch.io.sources.MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        read(gzip.compress(CLEAN.encode() * 100))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("rows", [0, 10, 1000, 35_000])  # charset-normalizer has other rules from 10 MB
def test_an_accent_in_the_last_row_is_kept(read, encoding, rows):
    text = CLEAN + f"{'c' * 300},1,2,3,4\n" * rows + "Müller € 78 µm,1,2,3,4\n"
    assert read(text.encode(encoding)).columns["sample"] == [
        "007",
        "b",
        *["c" * 300] * rows,
        "Müller € 78 µm",
    ]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Łódź", "cp1250"), ("Ã¼", "cp1252"), ("牛乳", "shift_jis"), ("é", "utf-16-le"), ("é", "utf-8")],
)
def test_a_named_encoding_is_used_even_where_another_would_fit(read, name, encoding):
    spectra = read(CLEAN.replace("007", name).encode(encoding), encoding=encoding)
    assert (spectra.columns["sample"], spectra.values.tolist()) == ([name, "b"], VALUES)


def test_text_that_is_not_in_the_named_encoding_is_refused(read):
    with pytest.raises(InputError, match=r"a\.csv: its text is not in utf-8"):
        read(CLEAN.replace("007", "Müller").encode("cp1252"), encoding="utf8")


@pytest.mark.parametrize("name", ["V0", "Müller", "19 ℃", "№ 63", "78 µm", "Молоко", "Kübel coding: cp1252"])
def test_utf_8_is_never_taken_for_a_code_page(read, name):
    header = ",".join(map(str, range(400, 460, 2)))
    spectra = read(f"sample,{header}\n{name},\u22120.19751{',0.53772' * 29}\n")
    assert (spectra.columns["sample"], spectra.values[0, 0]) == ([name], -0.19751)


@pytest.mark.parametrize(
    ("content", "option", "settled"),
    [
        ("sample;400;402\na;1.234;2.345\n", "decimal", {"point": [1.234, 2.345], "comma": [1234, 2345]}),
        ("sample\t400\t402\na\t1,234\t2,345\n", "decimal", {"comma": [1.234, 2.345], "point": [1234, 2345]}),
        (
            ",110,120,130\n400,1,2,3\n402,4,5,6\n404,7,8,9\n",
            "spectra_in",
            {"rows": [1, 2, 3], "columns": [1, 4, 7]},
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, option, settled):
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')}"):
        read(content)
    for choice, values in settled.items():
        assert read(content, **{option: choice}).values[0].tolist() == values


def timed(read, cells, **settings):
    return text(read("time;400;402\n" + "".join(f"{cell};1;2\n" for cell in cells), **settings), "time")


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["01/02/2024 13:00", "13/02/2024 08:00"], "2024-02-01T13:00:00"),
        (["2/1/24 1:00 PM", "2/13/24 8:00 AM"], "2024-02-01T13:00:00"),
        (["2024/02/01 13:00", "13.02.2024"], "2024-02-01T13:00:00"),
        (["1 Feb 2024 13:00 GMT+2"], "2024-02-01T13:00:00+02:00"),
        (["1706792400"], "2024-02-01T13:00:00Z"),
        (["1706792400000"], "2024-02-01T13:00:00Z"),
    ],
)
def test_times_become_iso(read, cells, first):
    assert timed(read, cells)[0] == first


@pytest.mark.parametrize("cells", [["13/02/2024", "02/13/2024"], ["10:00"], ["12"], ["1 Feb 2024 10:00 CST"]])
def test_a_time_that_cannot_be_placed_is_refused(read, cells):
    with pytest.raises(InputError, match="column 'time'"):
        timed(read, cells, dates="day-first")


def test_an_ambiguous_date_names_the_option_that_settles_it(read):
    with pytest.raises(InputError, match=r"line 2.*--dates day-first"):
        timed(read, ["01/02/2024"])
    assert timed(read, ["01/02/2024"], dates="month-first") == ["2024-01-02T00:00:00"]


@seeded
@given(
    values=arrays(np.float64, (3, 5), elements=st.floats(-1e6, 1e6)),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    step=st.sampled_from([2.5, -4]),
    turned=st.booleans(),
    title=st.sampled_from(["", "Run 12\n\n"]),
)
def test_any_numbers_read_back_in_any_dialect_and_direction(read, values, dialect, step, turned, title):
    axis, (separator, mark) = 1000 + step * np.arange(5), dialect
    rows = [
        ["sample", *axis.tolist()],
        *([f"s{n}", *map("{:.17e}".format, row)] for n, row in enumerate(values)),
    ]
    lines = (
        separator.join(str(c).replace(".", mark) for c in row)
        for row in (zip(*rows, strict=True) if turned else rows)
    )
    spectra = read(title + "\n".join(lines))
    assert (spectra.axis.tolist(), spectra.columns) == (axis.tolist(), {"sample": ["s0", "s1", "s2"]})
    np.testing.assert_array_equal(spectra.values, values)


@seeded
@given(
    values=arrays(np.float64, (2, 3), elements=st.floats(allow_infinity=False)),
    names=st.lists(
        st.text("=+-@'\" ,\na1é").map(str.strip).filter(lambda name: not is_blank(name)),
        min_size=2,
        max_size=2,
    ),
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
@given(st.text('0123.,,,;\t"\n\n -ea\0', max_size=40))
def test_any_text_as_a_note_changes_no_spectrum_and_as_a_file_gives_no_crash(read, junk):
    quoted = "note " + junk.replace("\0", "").replace('"', '""')
    spectra = read(CLEAN + f'"{quoted}",4.1,4,5,6\n')
    assert spectra.values.tolist() == [*VALUES, [4, 5, 6]]
    assert spectra.columns["sample"][2] == quoted.replace('""', '"').strip()
    for content in (junk, "sample,1,2\n" + junk):
        with suppress(InputError):
            spectra = read(content)
            assert spectra.values.shape == (len(spectra.places), spectra.axis.size)


def test_among_several_files_each_unreadable_one_is_named_once(tmp_path):
    for name, content in {"a": CLEAN, "b": "", "c": CLEAN.replace(",100", ",200")}.items():
        (tmp_path / f"{name}.csv").write_text(content)
    spectra = read_spectra(tmp_path, onto=np.array([1000, 1002.5, 1005]))
    np.testing.assert_array_equal(spectra.values, VALUES + [[np.nan] * 3] * 3)
    assert [why.count(place.path) for place, why in spectra.unread.items()] == [1, 1, 1]


def test_written_text_is_never_a_formula_and_numbers_stay_numbers():
    file = io.StringIO()
    write_rows([["=1+1", "+a", "-b", "@c", "\t=d", "a\r=e", "-1.5", -2.5, None, np.nan]], file)
    assert file.getvalue() == "'=1+1,'+a,'-b,'@c,'\t=d,\"a\n=e\",-1.5,-2.5,,\n"


@pytest.mark.parametrize("remark", ["FirstY,0.2", "Cell 1,25.5", "Firmware 2.7,3.1"])
def test_a_remark_above_the_axis_is_no_position(read, remark):
    assert read(f"{remark}\n402,0.2\n404,0.3\n406,0.4\n").axis.tolist() == [402, 404, 406]
