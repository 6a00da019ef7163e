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


class Pipeline(Section):
    steps: tuple[StepSpec, ...] = ()
    regressor: RegressorSpec
    weight: float = Field(default=1.0, gt=0)


class Fixed(Search):
    """`targets` gives the weighted pipelines of each target by name, and `pipelines` those of any other."""

    name: Literal["fixed"] = "fixed"
    pipelines: tuple[Pipeline, ...] = ()
    targets: dict[str, Annotated[tuple[Pipeline, ...], Field(min_length=1)]] = Field(default_factory=dict)

    @classmethod
    def of(cls, names: Sequence[str], blends: Sequence[Blend]) -> Self:
        return cls(
            targets={
                name: tuple(Pipeline(steps=m.steps, regressor=m.regressor, weight=m.weight) for m in blend)
                for name, blend in zip(names, blends, strict=True)
            }
        )

    def run(self, data: Dataset) -> list[Found]:
        views, blends = Views(data), []
        for target, name in enumerate(data.targets):
            if not (pipelines := self.targets.get(name, self.pipelines)):
                raise InputError(f"the recipe has no pipeline for {name!r}; add one under search.pipelines")
            total, members = sum(pipeline.weight for pipeline in pipelines), []
            for pipeline in pipelines:
                view = views(pipeline.steps, target)
                regressor = pipeline.regressor.fitted(view.data.measured([target]))
                members.append(Member(view.steps, regressor, pipeline.weight / total))
            blends.append(Found(tuple(members), []))
        return blends
