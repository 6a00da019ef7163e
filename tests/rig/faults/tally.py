"""The count: what the broker took from the instrument, against what reached the consumer."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple


class Answer(NamedTuple):
    """One result. `number` is its reading's place in the order of sending; `received` is by the daemon's clock."""

    number: int
    uid: str
    received: float = 0.0


class Tally(NamedTuple):
    """`sent` counts the readings that the broker acknowledged.

    `lost` are those of them with no result of their own: a consumer drops one whose uid it has seen before.
    `repeated` counts the results so dropped, which at-least-once delivery allows. `two_uids` counts readings that
    a consumer would take for several, and `reordered` those first answered after a later one was.
    """

    sent: int
    lost: int
    repeated: int
    two_uids: int
    reordered: int

    @property
    def sound(self) -> bool:
        return self.sent > 0 and not (self.lost or self.two_uids or self.reordered)


def tally(acknowledged: Collection[int], answers: Iterable[Answer]) -> Tally:
    """`answers` are in order of arrival."""
    seen: set[str] = set()
    uids: dict[int, int] = defaultdict(int)
    repeated = 0
    reordered = 0
    latest = -1
    for number, uid, _ in answers:
        if uid in seen:
            repeated += 1
            continue
        seen.add(uid)
        uids[number] += 1
        reordered += uids[number] == 1 and number < latest
        latest = max(latest, number)
    lost = sum(number not in uids for number in acknowledged)
    two_uids = sum(count > 1 for count in uids.values())
    return Tally(sent=len(acknowledged), lost=lost, repeated=repeated, two_uids=two_uids, reordered=reordered)
