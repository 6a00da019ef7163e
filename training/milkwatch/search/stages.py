"""The search of the published methods: stages, each choosing steps and a regressor by cross-validation."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from milkwatch.data.dataset import Dataset
from milkwatch.part import Natural
from milkwatch.pipelines.blend import Member, blended
from milkwatch.pipelines.views import Chain
from milkwatch.search.base import Fixed, Search, SearchResult
from milkwatch.search.scoring import Estimator, Scorer
from milkwatch.search.specs import Draw, OpenRegressor, OpenStep, Template
from milkwatch.search.splitters import KFold, Splitter
from milkwatch.search.strategies import Grid, Strategy
from milkwatch.section import Section

Slots = tuple[Annotated[tuple[OpenStep, ...], Field(min_length=1)], ...]


class Exploration(Section):
    """A space of step chains, with the `strategy` that explores it and the `split` that scores it.

    `steps` are slots of alternatives. A chain takes one from each slot in order or, given `lengths`, one from each of
    that many slots in any order.
    """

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

        def drawn(draw: Draw) -> tuple[Chain, Estimator]:
            steps = list(before)
            for slot in self._slots(draw):
                choice = int(draw(f"steps[{slot}]", len(self.steps[slot])))
                if template := self.steps[slot][choice]:
                    steps.append(template.drawn(f"steps[{slot}][{choice}]", draw))
            return tuple(steps), model.drawn(model.kind.name, draw)

        self.strategy.explore(drawn, score, seed)

    def _slots(self, draw: Draw) -> list[int]:
        """The slots that one chain uses, in order."""
        unused = list(range(len(self.steps)))
        if not self.lengths:
            return unused
        chosen: list[int] = []
        for _ in range(self.lengths[int(draw("length", len(self.lengths)))]):
            chosen.append(unused.pop(int(draw(f"slot after {chosen}", len(unused)))))
        return chosen


class Stage(Exploration):
    """One stage of a search. The `strategy` runs once for each of `regressors`.

    With `blend`, the stage ends on a blend of its pipelines with that much shrinkage, and not on the best one.
    """

    regressors: tuple[OpenRegressor, ...] = Field(min_length=1)
    blend: float | None = Field(default=None, ge=0)

    def run(self, data: Dataset, before: Chain) -> SearchResult:
        """Unfitted members for one target with no blank. Their steps follow `before`."""
        splits = self.split.splits(data)
        score = Scorer(data, splits, self.give_up)
        for regressor in self.regressors:
            self.explore(score, before, regressor, data.seed)
        trials = score.finished()
        members = [Member(trial.steps, trial.model) for trial in trials]
        if self.blend is None:
            return SearchResult((members[0],), score.history())
        held = np.concatenate([np.flatnonzero(split) for split in splits])
        shares = (data.shares() / np.bincount(held, minlength=len(data)).clip(1))[held]
        residuals = np.array([trial.residuals for trial in trials]).T
        return SearchResult(blended(members, residuals, shares, self.blend), score.history())


class Stages(Search):
    """A search in stages. Each adds steps to those that the one before chose. The last chooses the regressor."""

    shares_work = False
    name: Literal["stages"] = "stages"
    stages: tuple[Stage, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _blends_last(self) -> Self:
        if any(stage.blend is not None for stage in self.stages[:-1]):
            raise ValueError("only the last stage can blend")
        return self

    def run(self, data: Dataset) -> list[SearchResult]:
        results = [self._search(data.measured([target])) for target in range(len(data.targets))]
        fitted = Fixed.of(data.targets, [result.blend for result in results]).run(data)
        return [SearchResult(fit.blend, result.tried) for fit, result in zip(fitted, results, strict=True)]

    def _search(self, data: Dataset) -> SearchResult:
        blend, tried = self.stages[0].run(data, before=())
        for stage in self.stages[1:]:
            blend, more = stage.run(data, before=blend[0].steps)
            tried += more
        return SearchResult(blend, tried)
