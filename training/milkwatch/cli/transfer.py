"""`milkwatch transfer`: move a model to another instrument, and say how well the two then agree."""

import argparse
import sys
from pathlib import Path

from milkwatch.cli import arguments
from milkwatch.cli.summary import aligned, print_notes
from milkwatch_edge.formats.files import MODEL
from milkwatch_edge.formats.text import printable
from milkwatch_edge.model.runner import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the primary instrument's model file")
    for option, meaning in (
        ("--primary", "samples measured on the instrument that the model is for"),
        ("--secondary", "the same samples on the new instrument, under the same `sample` names"),
    ):
        add(option, type=Path, nargs="+", action="extend", required=True, metavar="SPECTRA", help=meaning)
    arguments.add_out(parser)
    arguments.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    from milkwatch.transfer import transfer
    from milkwatch.transfer.model_file import TransferRecord
    from milkwatch.transfer.pairs import left_out_lines

    out = arguments.output(args.out, MODEL, [".onnx"], inputs=[args.model, *args.primary, *args.secondary])
    model = Model.load(args.model)
    old = model.card
    primary = arguments.read_paths(args, args.primary, arguments.input_of(model))
    secondary = arguments.read_paths(args, args.secondary, arguments.input_of(model))
    content = transfer(args.model.read_bytes(), primary, secondary, name=args.out.stem)
    out.write(content)

    new = Model(content).card
    record = TransferRecord.model_validate(new.transfer)
    errors = {
        was.name: (f"{was.validation.rmse:.4g}", f"{now.validation.rmse:.4g}")
        for was, now in zip(old.targets, new.targets, strict=True)
    }
    rows = []
    for name, disagreement in record.disagreement.items():
        before = "none" if disagreement.before is None else f"{disagreement.before:.4g}"
        rows.append((name, before, f"{disagreement.after:.4g}", *errors.get(name, ("", ""))))
    header = ("Target", "Disagreement before", "After, held out", "Primary's RMSE", "Secondary's RMSE")
    print(f"Transferred {printable(record.parent)} on {len(record.samples)} paired samples.\n")
    print(*aligned([header, *rows]), sep="\n")
    was, now = old.limits, new.limits
    print(f"\nLimits: T² {was.t2:.4g} to {now.t2:.4g}, Q {was.q:.4g} to {now.q:.4g}")
    print_notes(*left_out_lines(record.left_out))
    print(f"Wrote {args.out} ({len(content) / 1e6:.1f} MB).", file=sys.stderr)
    return 0
