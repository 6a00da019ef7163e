"""What a search is."""

from typing import ClassVar, NamedTuple

from milkwatch.data.dataset import Dataset
from milkwatch.pipelines.blend import Blend
from milkwatch.section import Section


class Found(NamedTuple):
    """A target's blend, and the pipelines that were scored on the way, with their cross-validated errors."""

    blend: Blend
    tried: list[tuple[str, float]]


class Search(Section):
    """A search that `shares_work` takes all targets at once, in threads. Any other takes each in a process."""

    shares_work: ClassVar[bool] = True

    def run(self, data: Dataset) -> list[Found]:
        """One fitted blend for each target. It may look at nothing but `data`."""
        raise NotImplementedError
