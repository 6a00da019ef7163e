"""Tasks across the cores, or across a Dask cluster whose workers have the same milkwatch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from milkwatch_edge.errors import InputError

# Takes the stage, done and total. The name of a stage of several parts ends in what is counted.
Progress = Callable[[str, int, int], None]


def across_cores(
    stage: str,
    work: Callable[..., Any],
    tasks: Sequence[Iterable[Any]],
    threads: bool,
    progress: Progress | None,
) -> list[Any]:
    """Call `work(*task)` for each task in parallel, and return the results in order. See also `on_cluster`."""
    results: list[Any] = []
    with threadpool_limits(1):
        jobs = -1 if len(tasks) > 1 else 1
        pool = Parallel(jobs, prefer="threads" if threads else "processes", return_as="generator")
        running = pool(delayed(_on_one_thread)(work, *task) for task in tasks)
        try:
            for _ in tasks:
                if progress:
                    progress(stage, len(results), len(tasks))
                results.append(next(running))
            next(running, None)  # or joblib may warn of cancelled tasks
        except KeyboardInterrupt as interrupt:
            running.throw(interrupt)  # joblib warns of unused results unless it sees the reason itself
    return results


def _on_one_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    """Run `work` with one BLAS thread, as rounding depends on their number. The worker keeps the limit after."""
    threadpool_limits(1)
    return work(*arguments)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within this, searches run on the cluster whose scheduler is at `address`. With None they stay local."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError(
            'a cluster needs the `dask` extra. In a checkout, run: pip install ".[train,dask]"'
        ) from None
    try:
        client = Client(address, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}); check its address") from None
    with client, parallel_config(backend="dask"):
        yield
