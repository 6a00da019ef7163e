"""The search of the published methods: stages, each choosing steps and a regressor by cross-validation."""

from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from milkwatch.blend import Blend, Member, blended
from milkwatch.dataset import Dataset
from milkwatch.part import Natural
from milkwatch.regressors import Regressor
from milkwatch.search.base import Search
from milkwatch.search.fixed import Fixed
from milkwatch.search.scoring import Scorer
from milkwatch.search.specs import Draw, OpenRegressor, OpenStep, Template
from milkwatch.search.strategies import Grid, Strategy
from milkwatch.section import Section
from milkwatch.splitters import KFold, Splitter
from milkwatch.views import Chain
from milkwatch_edge.errors import InputError


class Stage(Section):
    """`steps` are slots of alternatives. A pipeline takes one from each slot in order or, given `lengths`, one from
    each of that many slots in any order. Each of `regressors` gets a run of the `strategy` to itself.

    With `blend`, the stage ends on a blend of its pipelines with that much shrinkage, and not on the best one.
    """

    steps: tuple[Annotated[tuple[OpenStep, ...], Field(min_length=1)], ...] = ()
    lengths: tuple[Natural, ...] = ()
    regressors: tuple[OpenRegressor, ...] = Field(min_length=1)
    strategy: Strategy = Grid()
    split: Splitter = KFold()
    give_up: float | None = Field(default=None, gt=1)
    blend: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _has_enough_slots(self) -> Self:
        if max(self.lengths, default=0) > len(self.steps):
            raise ValueError(f"lengths cannot exceed the {len(self.steps)} slots in steps")
        return self

    def run(self, data: Dataset, before: Chain) -> Blend:
        """Unfitted members for one target with no blank. Their steps follow `before`."""
        splits = self.split.splits(data)
        score = Scorer(data, splits, self.give_up)
        for regressor in self.regressors:
            self.strategy.explore(partial(self._drawn, before, regressor), score, data.seed)
        if not (trials := score.trials):
            raise InputError(
                f"every pipeline of the search failed for {data.targets[0]!r}; the first was {score.failure}"
            )
        members = [Member(trial.steps, trial.regressor) for trial in trials]
        if self.blend is None:
            return (members[0],)
        held = np.concatenate([np.flatnonzero(split) for split in splits])
        residuals = np.array([trial.residuals for trial in trials]).T
        return blended(
            members,
            residuals,
            (data.shares() / np.bincount(held, minlength=len(data)).clip(1))[held],
            self.blend,
        )

    def _drawn(self, before: Chain, regressor: Template[Regressor], draw: Draw) -> tuple[Chain, Regressor]:
        slots = list(range(len(self.steps)))
        if self.lengths:
            slots = _arranged(slots, self.lengths[int(draw("length", len(self.lengths)))], draw)
        steps = list(before)
        for slot in slots:
            choice = int(draw(f"steps[{slot}]", len(self.steps[slot])))
            if template := self.steps[slot][choice]:
                steps.append(template.drawn(f"steps[{slot}][{choice}]", draw))
        return tuple(steps), regressor.drawn(regressor.kind.name, draw)


def _arranged(slots: list[int], length: int, draw: Draw) -> list[int]:
    chosen: list[int] = []
    for _ in range(length):
        rest = [slot for slot in slots if slot not in chosen]
        chosen.append(rest[int(draw(f"slot after {chosen}", len(rest)))])
    return chosen


class Stages(Search):
    """Each stage adds its steps to those that the stage before it chose. The last one's regressor is the model's."""

    shares_work = False
    name: Literal["stages"] = "stages"
    stages: tuple[Stage, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _blends_last(self) -> Self:
        if any(stage.blend is not None for stage in self.stages[:-1]):
            raise ValueError("only the last stage can blend")
        return self

    def run(self, data: Dataset) -> list[Blend]:
        chosen = []
        for target in range(len(data.targets)):
            blend: Blend = ()
            for stage in self.stages:
                blend = stage.run(data.measured([target]), blend[0].steps if blend else ())
            chosen.append(blend)
        return Fixed.of(data.targets, chosen).run(data)
