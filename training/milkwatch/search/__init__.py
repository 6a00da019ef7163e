"""Searches: each turns a data set into one fitted blend for each target."""

from milkwatch.search.evidence import Evidence
from milkwatch.search.fixed import Fixed
from milkwatch.search.grid import Grid

__all__ = ["AnySearch", "Evidence", "Fixed", "Grid"]

AnySearch = Evidence | Fixed | Grid
