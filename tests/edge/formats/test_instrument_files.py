import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.instruments import read_scans
from tests.rig import instruments as write

JCAMP_FORMS = ("AFFN", "EXP", "PAC", "SQZ", "SQZDUP", "DIF", "DIFDUP", "XYPOINTS")
SPC_FORMS = {
    "32-bit": {},
    "16-bit": {"bits": 16},
    "float": {"bits": None},
    "explicit x": {"x": "shared"},
    "old": {"old": True},
    "old 16-bit": {"old": True, "bits": 16},
}
WRITERS = {
    **{
        f"jcamp {form}": lambda x, y, form=form: write.jcamp_link(
            *(write.jcamp(x, r * 1000, form) for r in y)
        )
        for form in JCAMP_FORMS
    },
    **{f"spc {form}": lambda x, y, how=how: write.spc(x, y, **how) for form, how in SPC_FORMS.items()},
    "spc own x": lambda x, y: write.spc([x] * len(y), y, x="own"),
    "omnic": write.omnic,
    "foss": lambda x, y: write.foss([x], y),
    "opus": lambda x, y: write.opus(write.opus_series(x, y) if len(y) > 1 else write.opus_spectrum(x, y[0])),
}
AXIS = np.arange(1000.0, 1060, 2)
ROW = np.arange(30) / 8 + 1


def simulated(seed, most=90):
    """Eighths, which every format stores exactly, with the runs that compression feeds on."""
    rng = np.random.default_rng(seed)
    points = rng.integers(2, most)
    axis = rng.integers(900, 4000) + rng.choice([-4, -0.5, 0.25, 2]) * np.arange(points)
    rows = np.repeat(rng.integers(-60, 60, (1 + seed % 3, points)), rng.integers(1, 15, points), axis=1)
    return axis, rows[:, :points] / 8


def refusal(content, name="vat.dat"):
    with pytest.raises(InputError, match=rf"^{name}: .* as text") as caught:
        read_scans(content, name)
    return str(caught.value)


def by_hand(table, points, last):
    head = f"##TITLE=t\n##JCAMP-DX=4.24\n##FIRSTX=1\n##LASTX={last}\n##NPOINTS={points}\n"
    return f"{head}##XYDATA=(X++(Y..Y))\n{table}\n##END=".encode()


def test_real_files_read_to_their_known_values_and_tables_are_left_alone(shared_data):
    folder, read = shared_data / "files", 0
    for name, known in json.loads((folder / "expected.json").read_text()).items():
        scans = read_scans((folder / name).read_bytes(), "renamed")
        assert (scans is None) == name.endswith((".csv", ".xlsx", ".asc", ".dpt")), name
        if scans:
            read += 1
            assert scans.values.shape == (known["spectra"], known["points"])
            ends = [known["first_x"], known["last_x"], known["first_y"]]
            assert_allclose([*scans.axis[[0, -1]], scans.values[0, 0]], ends, rtol=1e-6)
    assert read >= 11


@pytest.mark.parametrize("form", WRITERS)
def test_what_was_written_is_read(form):
    for seed in range(30):
        axis, rows = simulated(seed)
        scans = read_scans(WRITERS[form](axis, rows), "renamed")
        assert_allclose(scans.axis, axis, rtol=1e-12)
        assert_allclose(scans.values, rows, rtol=1e-12)
        assert (scans.unit, scans.signal) == ("nm" if form == "foss" else "cm-1", "absorbance")
        assert {len(scans.names), len(scans.times)} <= {0, len(rows)}


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_cut_short_gives_no_other_numbers(form):
    axis, rows = simulated(3 if "old" in form else 4, most=20)  # old SPC does not count its spectra
    content, refused = WRITERS[form](axis, rows), 0
    assert_allclose(read_scans(content, "vat.nir").values, rows)
    for size in range(0, len(content), 3):
        try:
            scans = read_scans(content[:size], "vat.nir")
        except InputError:
            refused += 1
        else:
            if scans:
                assert_allclose(scans.values, rows)
    assert refused > len(content) / 6


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.filterwarnings("error")
def test_damage_gives_no_crash_or_large_allocation(form):
    rng = np.random.default_rng(0)
    outcomes = set()
    tracemalloc.start()
    try:
        for seed in range(3):
            whole = np.frombuffer(WRITERS[form](*simulated(seed, most=20)), np.uint8)
            places = np.flatnonzero(np.convolve(whole, np.ones(4), "same"))
            for _ in range(25):
                content = whole.copy()
                content[rng.choice(places, 2)] = rng.choice([0, 127, 255, *b"9s.E", rng.integers(256)], 2)
                try:
                    if scans := read_scans(content.tobytes(), "vat.nir"):
                        assert scans.values.shape[1] == scans.axis.size
                        outcomes.add("read")
                except InputError:
                    outcomes.add("refused")
        assert outcomes == {"read", "refused"}  # some bytes matter, and others are only values or labels
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"SKU,1100\na,1\n",
        b"## Unit = nm\n1 2\n",
        b"##TITLE=x\n1,2\n",
        b"PK\3\4" + bytes(600),
        b"\1\0" * 600,
    ],
)
def test_other_files_are_left_alone(content):
    assert read_scans(content, "vat.dat") is None


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("1@JT%Ts", None),
        ("1A0KU%T\n6A6", [10, 12, 14, 16, 16, 16]),
        ("1A0KU\n4A6Tj", [10, 12, 14, 16, 16, 15]),
        ("1A0KSKT\n5A6", [10, 12, 14, 16]),
        ("1A0KU\n4@", [10, 12, 14, 16]),
        ("1E1E2e3", [51, 52, -53]),
        ("1E1\n2E2", [51, 52]),
        ("1 1E1,2.5e-1;-.5-2", [10, 0.25, -0.5, -2]),
        ("1 5 ? 7 $$ note\n##= remark\n4 8", [5, np.nan, 7, 8]),
        ("1AS1", [1] * 11),
        ("1 1.2.3 4", None),
        ("1A0KU\n4A7j", None),
        ("1J1J1J1", None),
        ("1As99999999999", None),
    ],
)
def test_jcamp_tables_worked_by_hand(table, values):
    if values is None:
        assert "line" in refusal(by_hand(table, 5, 5))
    else:
        assert_array_equal(read_scans(by_hand(table, len(values), len(values)), "a").values, [values])


@pytest.mark.parametrize("form", ["DIFDUP", "AFFN", "XYPOINTS"])
@pytest.mark.parametrize(
    ("label", "value"),
    [("NPOINTS", 31), ("NPOINTS", 29), ("NPOINTS", None), ("FIRSTX", 900), ("LASTX", 1100), ("FIRSTY", 2.5)],
)
def test_jcamp_must_agree_with_its_header(form, label, value):
    assert label in refusal(write.jcamp(AXIS, ROW * 1000, form, **{label: value}))


def test_jcamp_repeats_cannot_fill_the_memory():
    assert "limit" in refusal(write.jcamp_link(*[by_hand("1AT000000", 2_000_000, 9)] * 30))


def test_jcamp_as_other_programs_save_it():
    content = write.jcamp(AXIS, ROW * 1000, "EXP")
    commas = content.replace(b".", b",").replace(b"Y,,Y", b"Y..Y")
    for saved in (
        b"\xef\xbb\xbf\n" + content + b"\n\x1a",
        content.replace(b"\n", b""),
        content.lower(),
        commas,
    ):
        assert_allclose(read_scans(saved, "a").values, [ROW])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_jcamp_titles_keep_their_accents(encoding):
    scans = read_scans(write.jcamp(AXIS, ROW * 1000, TITLE="Kübel 7").decode().encode(encoding), "a")
    assert scans.names == ["Kübel 7"]
    assert_allclose(scans.values, [ROW])


def test_jcamp_in_another_code_page_needs_it_named():
    content = write.jcamp(AXIS, ROW * 1000, TITLE="Kübel 7").decode().encode("cp850")
    assert read_scans(content, "a", "cp850").names == ["Kübel 7"]
    assert "--encoding" in refusal(content)


def test_jcamp_with_an_x_for_each_y_keeps_its_uneven_axis():
    assert_array_equal(read_scans(by_hand("1.0 5\n1.5 6\n3.0 7", 3, 3), "a").axis, [1, 1.5, 3])


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        ({"DATE": "97/01/02", "TIME": "1:24:13 PM"}, ["1997-01-02T13:24:13"]),
        ({"LONG DATE": "2026/03/04 05:06:07.5 +0100"}, ["2026-03-04T05:06:07+01:00"]),
        ({"DATE": "81/ 1/ 3"}, ["1981-01-03"]),
        ({"DATE": "04/03/2026"}, []),
        ({"DATE": "26/13/45"}, []),
    ],
)
def test_jcamp_times(labels, times):
    assert read_scans(write.jcamp(AXIS, ROW * 1000, **labels), "a").times == times


def test_blocks_are_put_on_their_common_range_but_signals_are_not_mixed():
    first = write.jcamp(AXIS, AXIS, TITLE="007")
    scans = read_scans(write.jcamp_link(first, write.jcamp(AXIS + 11, AXIS + 11)), "a")
    assert_allclose(scans.values * 1000, [AXIS[6:], AXIS[6:]])
    assert scans.names == ["007", "vat 7"]
    assert "common range" in scans.notes[0]
    assert "mix" in refusal(write.jcamp_link(first, write.jcamp(AXIS, AXIS, YUNITS="TRANSMITTANCE")))


def test_opus_reads_the_latest_absorbance_whatever_else_is_there():
    blocks = [
        *write.opus_spectrum(AXIS, ROW + 1),
        *write.opus_spectrum(AXIS, ROW, CSF=0.5),
        *write.opus_spectrum(AXIS, ROW + 2, 0x140F),
        *write.opus_spectrum(AXIS, ROW + 3, 0x2100F),
        *write.opus_spectrum(AXIS, ROW + 4, 0x40B),
        (0x168100F, bytes(200)),
        (0xA0, write.opus_parameters(SNM="007")),
    ]
    scans = read_scans(write.opus(blocks), "a")
    assert_array_equal(scans.values, [ROW])
    assert (scans.names, scans.times) == (["007"], ["2026-03-04T05:06:07+01:00"])
    assert scans.notes == ["read the absorbance block, the last of 2"]


def test_opus_compact_block_with_a_bad_date():
    scans = read_scans(write.opus(write.opus_spectrum(AXIS, ROW, 0x20100F, bytes(40), DAT="31/02/2026")), "a")
    assert_array_equal(scans.values, [ROW])
    assert not scans.times


@pytest.mark.parametrize("change", [{"MXY": 9.0}, {"NPT": 29}, {"NPT": 31}, {"DXU": "PNT"}, {"type_": 0x40B}])
def test_opus_must_agree_with_its_header_and_hold_a_sample(change):
    assert "OPUS" in refusal(write.opus(write.opus_spectrum(AXIS, ROW, **change)))


def test_spc_with_more_values_than_stated_is_refused():
    content = write.spc(AXIS, ROW[None])
    assert read_scans(content, "a").times == ["2026-03-04T05:06:00"]
    assert "more than" in refusal(content[:4] + bytes([29]) + content[5:])


def test_omnic_group_names_and_times():
    scans = read_scans(write.omnic(AXIS, [ROW, ROW]), "a")
    assert (scans.names, scans.times) == (["vat 0", "vat 1"], ["2000-01-01T00:00:00+00:00"] * 2)


def test_foss_joins_detectors_and_leaves_out_deleted_samples():
    rows, segments = np.array([ROW, ROW + 1, ROW + 2]), [AXIS[:10], AXIS[10:] + 100]
    scans = read_scans(write.foss(segments, rows, deleted=[1], seconds=1772600767), "a")
    assert_array_equal(scans.axis, np.concatenate(segments))
    assert_array_equal(scans.values, rows[::2])
    assert (scans.names, scans.times) == (["Kübel 0", "Kübel 2"], ["2026-03-04T05:06:07+00:00"] * 2)
    assert not read_scans(write.foss(segments, rows, day=0), "a").times
