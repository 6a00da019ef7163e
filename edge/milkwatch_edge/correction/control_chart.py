"""The rules of a control chart of errors (predicted minus reference), in time order."""

from collections.abc import Sequence
from typing import Literal

Rule = Literal["beyond_action", "two_of_three", "nine_on_one_side"]

WARNING = 2  # SEPs from zero
ACTION = 3
RUN = 9  # also the most points that any rule looks at

MEANINGS: dict[Rule, str] = {
    "beyond_action": "a point beyond the action limit",
    "two_of_three": "two of three points beyond the same warning limit",
    "nine_on_one_side": "nine points in a row on one side of zero",
}


def broken_rules(errors: Sequence[float], sep: float) -> tuple[Rule, ...]:
    """The rules that the last error breaks. Only the last `RUN` errors matter."""
    if len(errors) == 0:
        return ()
    recent = [error if errors[-1] > 0 else -error for error in errors[-RUN:]]
    warned = [error > WARNING * sep for error in recent[-3:]]
    broken: dict[Rule, bool] = {
        "beyond_action": recent[-1] > ACTION * sep,
        "two_of_three": warned[-1] and sum(warned) >= 2,
        "nine_on_one_side": len(recent) == RUN and min(recent) > 0,
    }
    return tuple(rule for rule in broken if broken[rule])


def signals(errors: Sequence[float], sep: float) -> list[tuple[Rule, ...]]:
    """For each error, the rules that it broke when it was the last."""
    return [broken_rules(errors[max(0, end - RUN) : end], sep) for end in range(1, len(errors) + 1)]
