"""Running searches on a Dask cluster. Its workers need the same milkwatch, and are sent the spectra."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from milkwatch_edge.errors import InputError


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
