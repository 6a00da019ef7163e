"""Showing a user's text on a terminal."""


def printable(text: str) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
