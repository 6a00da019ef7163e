"""Searches: each turns a data set into one fitted blend for each target."""

from milkwatch.search.base import Fixed
from milkwatch.search.default import DefaultSearch
from milkwatch.search.stages import Stages

__all__ = ["AnySearch", "DefaultSearch", "Fixed", "Stages"]

AnySearch = DefaultSearch | Fixed | Stages
