"""Progress on standard error: a live bar on a terminal, and a line for each stage in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield the function that shows progress. It takes the stage's name, how much is done, and the total."""
    console = Console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    parts = (description, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("")

        def show(stage: str, done: int, total: int) -> None:
            if not console.is_terminal:
                print(f"{stage} {done + 1} of {total}" if total > 1 else stage, file=sys.stderr, flush=True)
            bar.update(task, description=stage, completed=done, total=total)

        yield show
