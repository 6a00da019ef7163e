"""The failure that is the user's to mend, and the wording of pydantic's errors as such failures."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `--help` must not wait for pydantic
    from pydantic import ValidationError

MOST_PROBLEMS = 10
LONGEST_KEY = 80
COMPLAINTS = {
    "extra_forbidden": "unknown key; check its spelling and the table it is in",
    "missing": "this key is required",
}


class InputError(ValueError):
    """A mistake in what the user gave. The message names the file, the place and the remedy.

    Both commands print it without a traceback and exit 2.
    """


def problems(error: ValidationError, given: Any = None, *, names: Mapping[str, str] = {}) -> list[str]:
    """A line for each fault, after its place, such as `instruments[1].model`, counting from 1.

    `given` is what was validated; pass it if it has tables whose kind is chosen by their `name`.
    `names` renames the top-level keys, as to the options of a command.
    """
    lines: list[str] = []
    for fault in error.errors()[:MOST_PROBLEMS]:
        if fault["type"] == "too_short" and lines:  # only because its faulty items were left out
            continue
        location = list(fault["loc"])
        if fault["type"] == "unknown_key":
            location.append(fault["ctx"]["key"])
        place = _place(location, given, names)
        complaint = COMPLAINTS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        lines.append(f"{place}: {complaint}" if place else complaint)
    return lines


def _place(location: Sequence[str | int], given: Any, names: Mapping[str, str]) -> str:
    place, kind = "", None
    for key in location:
        if key == kind:  # pydantic repeats the name by which it chose a table's kind
            kind = None
        elif isinstance(key, int):
            place += f"[{key + 1}]"
            given = given[key] if isinstance(given, list) and key < len(given) else None
        else:
            shown = (key if key.isprintable() else repr(key))[:LONGEST_KEY]
            place = f"{place}.{shown}" if place else names.get(key, shown)
            given = given.get(key) if isinstance(given, Mapping) else None
            kind = given.get("name") if isinstance(given, Mapping) else None
    return place
