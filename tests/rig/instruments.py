"""Writers of instrument files, for tests. Each takes an axis and values and returns the file's bytes."""

import struct
from itertools import groupby

import numpy as np


def floats(values):
    return np.asarray(values, "<f4").tobytes()


def laid_out(size, *fields):
    """`size` zero bytes with each (place, struct layout, values...) written in."""
    content = bytearray(size)
    for place, layout, *values in fields:
        struct.pack_into(f"<{layout}", content, place, *values)
    return bytes(content)


def _lettered(number, positive, negative):
    digits = str(abs(number))
    return (positive if number >= 0 else negative)[int(digits[0])] + digits[1:]


def _jcamp_line(values, form):
    if form in ("AFFN", "PAC", "EXP"):
        return "".join(format(v, {"AFFN": "12d", "PAC": "+d", "EXP": "18.9E"}[form]) for v in values)
    tokens = [_lettered(v, "@ABCDEFGHI", " abcdefghi") for v in values]
    if "DIF" in form:
        tokens[1:] = [_lettered(d, "%JKLMNOPQR", " jklmnopqr") for d in np.diff(values).tolist()]
    if "DUP" in form:
        runs = [(token, len(list(run))) for token, run in groupby(tokens)]
        tokens = [token + (_lettered(n, " STUVWXYZs", "") if n > 1 else "") for token, n in runs]
    return "".join(tokens)


def jcamp(axis, whole, form="DIFDUP", width=12, **labels):
    """The values are `whole` thousandths. A label given as None is left out."""
    whole = [int(value) for value in whole]
    if form == "XYPOINTS":
        table = ["##XYPOINTS=(XY..XY)", *(f"{x:.6f}, {y};" for x, y in zip(axis, whole, strict=True))]
    else:
        check = "DIF" in form
        starts = [*range(0, len(whole) - check, width)]
        if check:
            starts.append(len(whole) - 1)
        lines = [f"{axis[i]:.3f}{_jcamp_line(whole[i : i + width + check], form)}" for i in starts]
        table = ["##XYDATA=(X++(Y..Y))", *lines]
    labels = {
        "TITLE": "vat 7",
        "JCAMP-DX": "4.24 $$ simulated",
        "XUNITS": "1/CM",
        "YUNITS": "ABSORBANCE",
        "FIRSTX": axis[0],
        "LASTX": axis[-1],
        "NPOINTS": len(whole),
        "YFACTOR": 0.001,
        "FIRSTY": whole[0] / 1000,
    } | labels
    head = [f"##{label}= {value}" for label, value in labels.items() if value is not None]
    return "\r\n".join([*head, *table, "##END="]).encode()


def jcamp_link(*blocks):
    head = f"##TITLE=day\n##JCAMP-DX=5.0\n##DATA TYPE=LINK\n##BLOCKS={len(blocks)}".encode()
    return b"\n".join([head, *blocks, b"##END="])


def spc(axis, rows, bits=32, old=False, x=None, exponent=4):
    """`bits` is 16, 32 or None for floats. `x` is None, "shared" or "own" (with an axis for each row)."""
    several = len(rows) > 1
    flags = (1 if bits == 16 else 0) | (4 if several else 0) | {None: 0, "shared": 0x80, "own": 0xC0}[x]
    body = floats(axis) if x == "shared" else b""
    for index, row in enumerate(rows):
        own = exponent + index if bits else -128
        body += laid_out(
            32, (1, "bH", own if several else 0, index), (16, "I", len(row) if x == "own" else 0)
        )
        body += floats(axis[index]) if x == "own" else b""
        stored = np.round(row * 2.0 ** (bits - own)).astype(f"<i{bits // 8}") if bits else row.astype("<f4")
        body += (stored.view("<u2").reshape(-1, 2)[:, ::-1] if old and bits == 32 else stored).tobytes()
    points, first, last = (0, 0, 0) if x == "own" else (len(axis), axis[0], axis[-1])
    if old:
        fields = (flags, 0x4D, exponent, points, first, last, 1, 2, 2026, 3, 4, 5, 6)
        return laid_out(224, (0, "BBhfffBBH4B", *fields)) + body
    date = 2026 << 20 | 3 << 16 | 4 << 11 | 5 << 6 | 6
    fields = (flags, 0x4B, exponent if bits else -128, points, first, last, len(rows), 1, 2, date)
    return laid_out(512, (0, "BBxbIddIBB2xI", *fields)) + body


def omnic(axis, rows):
    blocks = []
    for index, row in enumerate(rows):
        blocks += [(2, laid_out(140, (4, "IIIff", len(row), 1, 17, axis[0], axis[-1]))), (3, floats(row))]
        if len(rows) > 1:
            blocks.append((107, laid_out(260, (0, "256sI", b"vat %d" % index, 86400 * 36525))))
    head = laid_out(304, (0, "30s256s8xHI", b"Spectral Data File\r\n", b"vat 0", len(blocks), 86400 * 36525))
    at = 304 + 16 * len(blocks)
    for kind, block in blocks:
        head += struct.pack("<HII6x", kind, at, len(block))
        at += len(block)
    return head + b"".join(block for _, block in blocks)


def foss(segments, rows, deleted=(), day=46 << 9 | 3 << 5 | 4, seconds=0):
    """`segments` are evenly spaced axes, one for each detector."""
    fields = [(0, "4H", 1, len(rows) - len(deleted), len(deleted), rows.shape[1])]
    fields += [(160, "H", len(segments)), (202, "H", 1)]
    for i, axis in enumerate(segments):
        fields += [(162 + 2 * i, "H", len(axis))]
        fields += [
            (204 + 4 * i + 28 * j, "f", x) for j, x in enumerate([axis[0], axis[1] - axis[0], axis[-1]])
        ]
    samples = index = b""
    for i, row in enumerate(rows):
        entry = struct.pack("<13sH?", f"Kübel {i}".encode("cp1252"), i, i in deleted)
        samples += laid_out(256, (0, "16sH", entry, day), (214, "I", seconds))
        samples += floats(row) + bytes(-len(row) % 32 * 4 + 128)
        index += entry
    return laid_out(896, *fields) + samples + index


def opus_parameters(**values):
    records = b""
    for key, value in values.items():
        if isinstance(value, str):
            form = 2
            stored = value.encode() + bytes(4 - len(value) % 4)
        else:
            form, stored = (
                (0, struct.pack("<i", value)) if isinstance(value, int) else (1, struct.pack("<d", value))
            )
        records += struct.pack("<4sHH", key.encode(), form, len(stored) // 2) + stored
    return records + b"END" + bytes(5)


def opus_spectrum(axis, row, type_=0x100F, before=b"", **changes):
    """A block of values and its parameters. The default type is absorbance."""
    stated = {"DPF": 1, "NPT": len(axis), "FXV": float(axis[0]), "LXV": float(axis[-1]), "CSF": 1.0}
    stated |= {"MNY": float(row.min()), "MXY": float(row.max()), "DXU": "WN"}
    stated |= {"DAT": "04/03/2026", "TIM": "05:06:07.890 (GMT+1)"} | changes
    return [(type_, before + floats(row / stated["CSF"])), (type_ | 0x10, opus_parameters(**stated))]


def opus_series(axis, rows):
    record = laid_out(152, (12, "i", len(axis)), (104, "d", 1))
    head = struct.pack("<6i", 0, len(rows), 24, 4 * len(axis), len(record), 0)
    _, parameters = opus_spectrum(axis, rows, 0x10100F)
    return [(0x10100F, head + b"".join(floats(row) + record for row in rows)), parameters]


def opus(blocks):
    head = struct.pack("<4sd3I", b"\n\n\xfe\xfe", 920622, 24, len(blocks), len(blocks))
    at = 24 + 12 * len(blocks)
    for type_, block in blocks:
        head += struct.pack("<3I", type_, len(block) // 4, at)
        at += len(block)
    return head + b"".join(block for _, block in blocks)
