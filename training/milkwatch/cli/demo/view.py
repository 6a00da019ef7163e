"""The demo's readings, a line for each as it arrives, and a tally at the end."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import numpy as np
from rich.console import Console
from rich.text import Text

from milkwatch.columns import has, numbers, samples, text
from milkwatch.data.spectra import Spectra
from milkwatch_edge.formats.text import printable
from milkwatch_edge.model.verdict import Quality
from milkwatch_edge.readings.result import Result

COLOURS: Mapping[Quality, str] = {"good": "green", "uncertain": "bold yellow", "bad": "bold red"}
LAST = 10  # readings over which the drift is summed up


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # the command line deals with it, as for every other command


class View:
    """Shows the results for the rows of `stream`, which must come in order."""

    def __init__(self, stream: Spectra, targets: Sequence[str], file: TextIO) -> None:
        self._console = _Console(file=file, soft_wrap=True, markup=False, highlight=False, emoji=False)
        self._noun = "simulated readings" if stream.simulated else "readings"
        self._samples = [printable(sample) for sample in samples(stream)]
        self._references = {name: numbers(stream, name) for name in targets}
        injected = stream.simulated and has(stream, "fault")
        self._faults = list(map(printable, text(stream, "fault"))) if injected else [""] * len(stream)
        self._header = ["sample", *map(printable, targets), "T²/lim", "Q/lim"]
        self._widths = [max(6, *map(len, self._samples)), *(max(6, len(name)) for name in self._header[1:])]
        self._results: list[Result] = []

    def start(self) -> None:
        self._console.print(f"\n{self._aligned(self._header)}  quality", style="bold")

    def show(self, result: Result) -> None:
        row = len(self._results)
        self._results.append(result)
        values = [f"{result.values[name]:.2f}" if result.values else "-" for name in self._references]
        ratios = [_shown_ratio(result.ratios.get(name)) for name in ("t2", "q")]
        line = Text(self._aligned([self._samples[row], *values, *ratios]) + "  ")
        line.append(result.quality, COLOURS[result.quality])
        if self._faults[row]:
            line.append(f" [{self._faults[row]}]", "cyan")
        if result.reasons:
            line.append(" " + printable(", ".join(result.reasons)))
        name = next(iter(self._references))
        if result.raw_values and abs(correction := result.values[name] - result.raw_values[name]) >= 0.005:
            line.append(f" ({printable(name)} corrected by {correction:+.2f})", "dim")
        self._console.print(line)

    def finish(self) -> None:
        counts = Counter(result.quality for result in self._results)
        tally = ", ".join(f"{counts[quality]} {quality}" for quality in COLOURS)
        lines = [f"\n{len(self._results)} {self._noun}: {tally}."]
        good = np.array([result.quality == "good" for result in self._results])
        if any(self._faults):
            for fault in dict.fromkeys(self._faults):
                rows = np.array(self._faults) == fault
                lines.append(f"  {fault or 'no fault'}: {(~good[rows]).sum()} of {rows.sum()} flagged")
        for name, references in self._references.items():
            errors = np.array([result.values.get(name, np.nan) for result in self._results]) - references
            if (errors := errors[good & np.isfinite(errors)]).size:
                rmse = np.sqrt(np.mean(errors**2))
                lines.append(f"  {printable(name)}: RMSEP {rmse:.3g} over {errors.size} good readings")
        self._console.print("\n".join([*lines, *self._drift()]))

    def _drift(self) -> Iterator[str]:
        worn = [row for row, fault in enumerate(self._faults) if fault == "worn cell"]
        corrected = {row: raw for row in worn if (raw := self._results[row].raw_values)}
        if rows := list(corrected)[-LAST:]:
            yield "The worn cell's drift: mean error at the end, before and after any correction by lab results."
            for name, references in self._references.items():
                pairs = [(corrected[row][name], self._results[row].values[name]) for row in rows]
                before, after = np.mean(pairs, axis=0) - references[rows].mean()
                yield f"  {printable(name)}: {before:+.3f} from the model, {after:+.3f} as published"

    def _aligned(self, cells: Sequence[str]) -> str:
        others = map(str.rjust, cells[1:], self._widths[1:], strict=True)
        return " ".join([cells[0].ljust(self._widths[0]), *others])


def _shown_ratio(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2f}" if ratio < 100 else f"{ratio:.0f}" if ratio < 1e5 else ">1e5"
