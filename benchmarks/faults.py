"""Count the results that each fault loses, repeats or reorders. Exits with 1 unless repeats are all that it finds."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.rig.faults.scenarios import SCENARIOS
from tests.rig.faults.trial import run

ROW = "{:<20} {:>8} {:>5} {:>9} {:>9} {:>10} {:>8}  {}"


def passes(name: str, seed: int, short: bool) -> bool:
    """Prints the scenario's row. The logs and the store of one that fails are kept."""
    # Not /tmp, which is often in memory, where a sync takes no time for a fault to fall in.
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir="/var/tmp"))
    began = time.monotonic()
    try:
        count, account = run(SCENARIOS[name], folder, seed, short)
    except AssertionError, TimeoutError:
        traceback.print_exc()
        print(f"{name:<20} did not run to its end; see {folder}", flush=True)
        return False
    if count.sound:
        shutil.rmtree(folder)
    else:
        account += f"; FAILED, see {folder}"
    print(ROW.format(name, *count, round(time.monotonic() - began), account), flush=True)
    return count.sound


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(SCENARIOS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="the form that the tests run")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    print(ROW.format("scenario", "sent", "lost", "repeated", "two uids", "reordered", "seconds", "fault"))
    outcomes = [passes(name, arguments.seed, arguments.short) for name in arguments.scenarios or SCENARIOS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
