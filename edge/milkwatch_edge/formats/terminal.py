"""Moved to `milkwatch_edge.formats.text`."""

from milkwatch_edge.formats.text import printable as printable
