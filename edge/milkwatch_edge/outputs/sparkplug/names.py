"""Names that Ignition accepts in a tag path, by the rules in Cirrus Link's "MQTT Engine String Replacement"."""

import zlib
from collections import Counter
from collections.abc import Collection
from itertools import groupby

PUNCTUATION = " '-:()"  # allowed after the first character


def tag_names(names: Collection[str]) -> dict[str, str]:
    """A valid tag name for each of `names`. No two are equal in any case, and none is another's folder.

    A name that must change gets a checksum of the original, so that it never takes over another name's tag.
    """
    counts = Counter(name.casefold() for name in names)
    tags = {
        name: name
        for name in names
        if is_valid(name) and counts[name.casefold()] == 1 and counts.keys().isdisjoint(_folders(name))
    }
    taken = {name.casefold().partition("/")[0] for name in tags}
    for name in sorted(set(names) - tags.keys()):
        words = ["".join(run) for is_word, run in groupby(name, _is_word_character) if is_word]
        tag = "_".join([*words, f"{zlib.crc32(name.encode()) & 0xFFFF:04x}"])
        while tag.casefold() in taken:
            tag += "_"
        taken.add(tag.casefold())
        tags[name] = tag
    return tags


def is_valid(name: str) -> bool:
    """Whether Ignition accepts each level of the name. A slash makes a folder."""
    return all(
        _is_word_character(level[:1])
        and not level.endswith(" ")
        and all(_is_word_character(each) or each in PUNCTUATION for each in level)
        for level in name.split("/")
    )


def _is_word_character(character: str) -> bool:
    return character.isalpha() or "0" <= character <= "9" or character == "_"


def _folders(name: str) -> list[str]:
    return [name[:place].casefold() for place, character in enumerate(name) if character == "/"]
