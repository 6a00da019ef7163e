"""How far through the history the host has been told, and how far that is certain."""

import time
from collections import deque

from milkwatch_edge.store.history import Row
from milkwatch_edge.store.store import Store

KEY = "sparkplug/delivered"
# A broker finds a host dead only after 1.5 of its keepalives, and what it was sent meanwhile is lost.
HOST_DOUBT_SECONDS = 90.0
NEW_ROWS, REPLAYED_ROWS = 256, 64  # in one turn


def delivered(store: Store) -> int:
    """The last reading that needs no replay. When Sparkplug is first switched on, that is the latest."""
    if (number := store.recall(KEY)) is None:
        store.remember(KEY, number := store.history.last)
    return int(number)


class Bookmark:
    """Serves one session. The backlog is read beside the new readings, so it never holds up the present.

    Its place is written with the daemon's next commit and costs no sync: at worst, a crash repeats some history.
    """

    def __init__(self, store: Store, has_host: bool) -> None:
        self._store, self._doubt = store, HOST_DOUBT_SECONDS * has_host
        self._replayed = self._certain = delivered(store)
        self._newest = self._backlog_end = store.history.last
        self._taken: deque[tuple[float, int]] = deque()  # when the broker was known to have each place

    @property
    def sent(self) -> int:
        """Every reading up to this one has been handed out."""
        return self._replayed if self._replayed < self._backlog_end else self._newest

    @property
    def in_doubt(self) -> bool:
        return self._certain < self.sent

    def new_rows(self) -> list[Row]:
        history = self._store.history
        rows = history.after(self._newest, NEW_ROWS) if self._newest < history.last else []
        self._newest = rows[-1].number if rows else self._newest
        return rows

    def old_rows(self) -> list[Row]:
        if self._replayed >= self._backlog_end:
            return []
        rows = self._store.history.after(self._replayed, REPLAYED_ROWS)
        self._replayed = rows[-1].number if rows else self._backlog_end
        return [row for row in rows if row.number <= self._backlog_end]

    def confirm(self, number: int) -> None:
        """The broker is there, and has everything up to this reading."""
        now = time.monotonic()
        self._taken.append((now, number))
        while self._taken and now - self._taken[0][0] >= self._doubt:
            _, self._certain = self._taken.popleft()
            self._store.remember(KEY, self._certain)
            self._store.history.owed_after = self._certain
