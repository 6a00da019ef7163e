"""Runs the peers through `run_peers.py`, which lies beside the data, in a Python environment of their own.

One of them is copyleft, so they are never installed beside milkwatch. `make peers` makes that environment, and
MILKWATCH_PEERS_PYTHON can name another. Run as a script, this file is the peers' end of the pipe.
"""

import os
import pickle
import runpy
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PYTHON = os.environ.get("MILKWATCH_PEERS_PYTHON", str(Path(__file__).parents[1] / ".venv-peers/bin/python"))
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_peer(data: Path, name: str, tasks: Sequence[tuple[Any, Any, Any]]) -> list[tuple[Any, float]]:
    """For each (training spectra, references, test spectra): the peer's predictions, and its CPU seconds."""
    if not Path(PYTHON).exists():
        sys.exit(f"{PYTHON} is missing; run `make peers`")
    finished = subprocess.run(
        [PYTHON, "-P", __file__, data.parent / "peers/run_peers.py", name],
        input=pickle.dumps([[array.tolist() for array in task] for task in tasks]),
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD,
        check=True,
    )
    results: list[tuple[Any, float]] = pickle.loads(finished.stdout)
    return results


def _serve(script: str, name: str) -> None:
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    fit_predict = runpy.run_path(script)["fit_predict"]
    results = []
    for task in pickle.load(sys.stdin.buffer):
        start = time.process_time()
        results.append((fit_predict(name, *task).tolist(), time.process_time() - start))
    pickle.dump(results, answers)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
