"""The search of the published methods: stages, each choosing steps and a regressor by cross-validation."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from milkwatch.data.dataset import Dataset
from milkwatch.part import Natural
from milkwatch.pipelines.blend import Blend, Member, blended
from milkwatch.pipelines.views import Chain
from milkwatch.search.base import Fixed, Found, Search
from milkwatch.search.scoring import Model, Scorer
from milkwatch.search.specs import Draw, OpenRegressor, OpenStep, Template
from milkwatch.search.splitters import KFold, Splitter
from milkwatch.search.strategies import Grid, Strategy
from milkwatch.section import Section

Slots = tuple[Annotated[tuple[OpenStep, ...], Field(min_length=1)], ...]


class Exploration(Section):
    """`steps` are slots of alternatives. A pipeline takes one from each slot in order or, given `lengths`, one from
    each of that many slots in any order."""

    steps: Slots = ()
    lengths: tuple[Natural, ...] = ()
    strategy: Strategy = Grid()
    split: Splitter = KFold()
    give_up: float | None = Field(default=None, gt=1)

    @model_validator(mode="after")
    def _has_enough_slots(self) -> Self:
        if max(self.lengths, default=0) > len(self.steps):
            raise ValueError(f"lengths cannot exceed the {len(self.steps)} slots in steps")
        return self

    def explore(self, score: Scorer, before: Chain, model: Template[Any], seed: int) -> None:
        """Score pipelines of `before`, then these steps, then the model."""

        def drawn(draw: Draw) -> tuple[Chain, Model]:
            slots, steps = list(range(len(self.steps))), list(before)
            if self.lengths:
                slots = _arranged(slots, self.lengths[int(draw("length", len(self.lengths)))], draw)
            for slot in slots:
                choice = int(draw(f"steps[{slot}]", len(self.steps[slot])))
                if template := self.steps[slot][choice]:
                    steps.append(template.drawn(f"steps[{slot}][{choice}]", draw))
            return tuple(steps), model.drawn(model.kind.name, draw)

        self.strategy.explore(drawn, score, seed)


class Stage(Exploration):
    """Each of `regressors` gets a run of the `strategy` to itself.

    With `blend`, the stage ends on a blend of its pipelines with that much shrinkage, and not on the best one.
    """

    regressors: tuple[OpenRegressor, ...] = Field(min_length=1)
    blend: float | None = Field(default=None, ge=0)

    def run(self, data: Dataset, before: Chain) -> Found:
        """Unfitted members for one target with no blank. Their steps follow `before`."""
        splits = self.split.splits(data)
        score = Scorer(data, splits, self.give_up)
        for regressor in self.regressors:
            self.explore(score, before, regressor, data.seed)
        trials = score.finished()
        members = [Member(trial.steps, trial.model) for trial in trials]
        if self.blend is None:
            return Found((members[0],), score.history())
        held = np.concatenate([np.flatnonzero(split) for split in splits])
        shares = (data.shares() / np.bincount(held, minlength=len(data)).clip(1))[held]
        residuals = np.array([trial.residuals for trial in trials]).T
        return Found(blended(members, residuals, shares, self.blend), score.history())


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

    def run(self, data: Dataset) -> list[Found]:
        blends, histories = [], []
        for target in range(len(data.targets)):
            blend, tried = Blend(), list[tuple[str, float]]()
            for stage in self.stages:
                blend, more = stage.run(data.measured([target]), blend[0].steps if blend else ())
                tried += more
            blends.append(blend)
            histories.append(tried)
        fitted = Fixed.of(data.targets, blends).run(data)
        return [Found(found.blend, tried) for found, tried in zip(fitted, histories, strict=True)]
