"""What every search returns, and the simplest one, which fits the pipelines that a recipe lists."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.pipelines.blend import Blend, Member
from milkwatch.pipelines.views import Views
from milkwatch.search.specs import RegressorSpec, StepSpec
from milkwatch.section import Section
from milkwatch_edge.errors import InputError


class SearchResult(NamedTuple):
    """A target's blend, and the pipelines that were scored on the way, with their cross-validated errors."""

    blend: Blend
    tried: list[tuple[str, float]]


class Search(Section):
    """The base of the searches. With `shares_work`, one task takes all targets. Without, each gets a process."""

    shares_work: ClassVar[bool] = True

    def run(self, data: Dataset) -> list[SearchResult]:
        """One fitted blend for each target. It may look at nothing but `data`."""
        raise NotImplementedError


class Pipeline(Section):
    """Steps and a regressor, with their weight in a blend."""

    steps: tuple[StepSpec, ...] = ()
    regressor: RegressorSpec
    weight: float = Field(default=1.0, gt=0)


class Fixed(Search):
    """Fits the pipelines that `targets` gives for each target by name, and `pipelines` for any other."""

    name: Literal["fixed"] = "fixed"
    pipelines: tuple[Pipeline, ...] = ()
    targets: dict[str, Annotated[tuple[Pipeline, ...], Field(min_length=1)]] = Field(default_factory=dict)

    @classmethod
    def of(cls, names: Sequence[str], blends: Sequence[Blend]) -> Self:
        """The search that fits these targets' blends again."""
        pipelines = [
            tuple(Pipeline(steps=m.steps, regressor=m.regressor, weight=m.weight) for m in blend)
            for blend in blends
        ]
        return cls(targets=dict(zip(names, pipelines, strict=True)))

    def run(self, data: Dataset) -> list[SearchResult]:
        views = Views(data)
        results = []
        for target, name in enumerate(data.targets):
            if not (pipelines := self.targets.get(name, self.pipelines)):
                raise InputError(f"the recipe has no pipeline for {name!r}; add one under search.pipelines")
            total = sum(pipeline.weight for pipeline in pipelines)
            members = []
            for pipeline in pipelines:
                view = views(pipeline.steps, target)
                regressor = pipeline.regressor.fitted(view.data.measured([target]))
                members.append(Member(view.steps, regressor, pipeline.weight / total))
            results.append(SearchResult(tuple(members), tried=[]))
        return results
