"""Reading headers: a channel's position, the axis's unit and the kind of signal."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from milkwatch.columns import is_blank, key
from milkwatch.io.decimals import OTHER_MARK, Decimals, count_marks, interpretations, is_number
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.errors import InputError

_UNITS: dict[AxisUnit, str] = {
    "nm": r"nm|nanomet(?:er|re)s?",
    "cm-1": r"cm[ ^._]?[-\u2212\u207b.][1¹]|1/cm|wave[ _]?numbers?|wn",
    "um": r"[uµμ]m|microns?|micromet(?:er|re)s?",
}
_SIGNALS: dict[Signal, str] = {
    "absorbance": r"absorbance|abs|log ?\(?1/[rt]",
    "transmittance": r"transmittance|transmission|% ?t",
    "reflectance": r"reflectance|% ?r",
}
_ANY_UNIT = "|".join(_UNITS.values())
_PREFIX = rf"x|w|a|wl|wave[ _]?length|lambda|λ|band|{_ANY_UNIT}|{'|'.join(_SIGNALS.values())}"
_CHANNEL = re.compile(
    rf"(?:(?P<prefix>{_PREFIX})[ _.:=-]*)?(?P<at>[+-]?[\d.][\d.,'\s]*?(?:e[+-]?\d+)?)"
    rf"[ _.]*[(\[]?(?:{_ANY_UNIT})?[)\]]?",
    re.IGNORECASE,
)
_AXIS = re.compile(
    rf"^x$|^x[ _-]?(axis|values?)|wave[ _]?length|wellen|lambda|λ|axis|(?<![a-z])(wl|{_ANY_UNIT})(?![a-z])",
    re.I,
)
_BARE = re.compile(r"[0-9]+(?:[.,][0-9]+)?")
_POSITION_START = re.compile(r"(x|w[nl]_?)?\d", re.IGNORECASE)
_LOOKALIKES = str.maketrans("OoIl", "0011")


def channels(names: Sequence[str], prefix: str | None = None) -> dict[int, str]:
    """The number in each header that names a channel, by column. Channels share one prefix, or have none."""
    if prefix:
        given = re.compile(rf"{re.escape(key(prefix))}[.:-]?(\d[\d.,]*)")
        found = {
            column: match[1] for column, name in enumerate(names) if (match := given.fullmatch(key(name)))
        }
        if len(found) > 1:
            return found
    matches = {
        column: match
        for column, name in enumerate(names)
        if len(name) < 60 and (match := _CHANNEL.fullmatch(name)) and is_number(match["at"])
    }
    prefixes = {column: (match["prefix"] or "").lower() for column, match in matches.items()}
    counts = Counter(prefixes.values())
    most_common = max(counts, key=lambda prefix: (counts[prefix], not prefix), default="")
    found = {column: matches[column]["at"] for column in matches if prefixes[column] == most_common}
    numbered = most_common and is_numbering(rough_numbers([*found.values()]))  # X1, X2 are no positions
    return {} if numbered else found


def position(cell: str) -> str | None:
    """The number in a cell such as `1650.5` or `1650.5 nm`."""
    if _BARE.fullmatch(cell):
        return cell
    if not _POSITION_START.match(cell):
        return None
    if is_number(cell):
        return cell
    return match["at"] if (match := _CHANNEL.fullmatch(cell[:60])) and is_number(match["at"]) else None


def rough_numbers(cells: Sequence[str]) -> Floats:
    """The cells as numbers before the file's decimal mark is known, to test whether they could be an axis."""
    mark = "," if count_marks(cells[:20])[","] else "."
    readings = map(interpretations, cells)
    return np.array([float(found.get(mark) or found[OTHER_MARK[mark]]) for found in readings])


def is_numbering(values: Floats) -> bool:
    """Whether the values count rows or columns, as 1, 2, 3 does."""
    return bool(values.size and values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_evenly_spaced(values: Floats) -> bool:
    """Whether nearly every step is like the one before it, as on an axis with a few gaps."""
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        ratios = steps[1:] / steps[:-1]
    return bool(ratios.size and np.mean((ratios > 0.45) & (ratios < 2.2)) >= 0.7)


def is_in_range(values: Floats) -> bool:
    """Whether the values have the size of nanometres or wavenumbers."""
    return bool(values.min() >= 100 and values.max() < 50_000)


def parse_axis(texts: Sequence[str], decimals: Decimals, place: Callable[[int], str]) -> Floats:
    """The positions as numbers. They may have their own decimal mark. `place(n)` says where position n is."""
    if marks := count_marks(texts[:200]) or count_marks(texts[200:]):
        decimals = Decimals(marks.most_common(1)[0][0], stated=True)
    axis = decimals.values(texts, place(0))
    if (unread := np.isnan(axis)).any():
        raise InputError(
            f"{place(int(unread.argmax()))}: the axis mixes decimal points and commas; correct it"
        )
    check_order(axis, place)
    return axis


def check_order(axis: Floats, place: Callable[[int], str]) -> None:
    steps = np.sign(np.diff(axis))
    if (wrong := (steps == 0) | (steps != steps[0])).any():
        index = int(wrong.argmax()) + 1
        fault = "repeated" if (axis == axis[index]).sum() > 1 else "out of order"
        raise InputError(
            f"{place(index)}: channel {axis[index]:g} is {fault}; the spectra need their wavelengths "
            "or wavenumbers beside them, rising or falling throughout"
        )


def is_mistyped_position(name: str, axis: Floats) -> bool:
    """Whether a header next to the channels is likelier a mistyped position than a name such as C18:1."""
    blank = is_blank(name) and name != "Na"  # sodium
    if name and (blank or name.startswith("#") or name.lower() in ("inf", "infinity")):
        return True
    letters = sum(map(str.isalpha, re.sub(_ANY_UNIT, "", name, flags=re.I)))
    if not name[:1].isalpha() and letters < 3:
        return bool(re.search(r"\d", name)) or (bool(name) and not letters)
    if re.fullmatch(rf"({_PREFIX})[ _.]*\d[\dO.]{{2,}}\S?", name, re.I):
        return True
    if names_next_position(name, axis):
        return True
    numbers = re.findall(r"\d{3,}", name) + re.findall(r"^\d{3,}(?=[\d.,]*$)", name.translate(_LOOKALIKES))
    reach = 1 + 2 * np.abs(np.diff(axis)[[0, -1]]).max()
    return any(np.abs(axis[[0, -1]] - float(found)).min() <= reach for found in numbers)


def names_next_position(text: str, axis: Floats) -> bool:
    """Whether words such as `about 2.5` hold a number a step or two beyond an end of the axis."""
    found = [float(word.replace(",", ".")) for word in re.findall(r"(?<![\w:.,])\d+(?:[.,]\d+)?", text)]
    ends = (axis[0], axis[1]), (axis[-1], axis[-2])
    return any(0.2 < (number - end) / (end - beside) < 2.5 for number in found for end, beside in ends)


def is_axis_label(name: str) -> bool:
    return bool(_AXIS.search(name))


def unit_in(text: str, place: str) -> AxisUnit | None:
    found = _mentioned(_UNITS, text)
    if len(found) > 1:
        raise InputError(f"{place}: the headers mix {' and '.join(found)}; give the axis in one unit")
    return found[0] if found else None


def signals_in(text: str) -> list[Signal]:
    return _mentioned(_SIGNALS, text)


def _mentioned[Word](words: dict[Word, str], text: str) -> list[Word]:
    return [word for word, form in words.items() if re.search(rf"(?<![a-z])({form})(?![a-z])", text, re.I)]
