"""Moved to `milkwatch_edge.formats.cells`."""

from milkwatch_edge.formats.cells import PlainTable as PlainTable
