"""`milkwatch transfer`: move a model to another instrument, and say how well the two then agree."""

import argparse
import sys
from pathlib import Path

from milkwatch.cli.arguments import output
from milkwatch.cli.inputs import add_reading, input_of, read_paths
from milkwatch.cli.summary import aligned
from milkwatch_edge.formats.files import MODEL
from milkwatch_edge.formats.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="the primary instrument's model file")
    for option, meaning in (
        ("--primary", "samples measured on the instrument that the model is for"),
        ("--secondary", "the same samples on the new instrument, under the same `sample` names"),
    ):
        parser.add_argument(
            option, type=Path, nargs="+", action="extend", required=True, metavar="SPECTRA", help=meaning
        )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL.onnx", help="the model file to write"
    )
    add_reading(parser)


def run(args: argparse.Namespace) -> int:
    from milkwatch.transfer import transfer
    from milkwatch.transfer.pairs import omissions
    from milkwatch.transfer.record import TransferRecord
    from milkwatch_edge.model.runner import Model

    out = output(args.out, MODEL, [".onnx"], [args.model, *args.primary, *args.secondary])
    model = Model.load(args.model)
    old = model.card
    primary, secondary = (
        read_paths(args, paths, input_of(model)) for paths in (args.primary, args.secondary)
    )
    content = transfer(args.model.read_bytes(), primary, secondary, name=args.out.stem)
    out.write(content)

    new = Model(content).card
    record = TransferRecord.model_validate(new.transfer)
    errors = {
        was.name: (f"{was.validation.rmse:.4g}", f"{now.validation.rmse:.4g}")
        for was, now in zip(old.targets, new.targets, strict=True)
    }
    rows = [
        (
            name,
            "none" if d.before is None else f"{d.before:.4g}",
            f"{d.after:.4g}",
            *errors.get(name, ("", "")),
        )
        for name, d in record.disagreement.items()
    ]
    header = ("Target", "Disagreement before", "After, held out", "Primary's RMSE", "Secondary's RMSE")
    print(f"Transferred {printable(record.parent)} on {len(record.samples)} paired samples.\n")
    print(*aligned([header, *rows]), sep="\n")
    print(
        f"\nLimits: T² {old.limits.t2:.4g} to {new.limits.t2:.4g}, Q {old.limits.q:.4g} to {new.limits.q:.4g}"
    )
    for line in omissions(record.left_out):
        print(printable(line), file=sys.stderr)
    print(f"Wrote {args.out} ({len(content) / 1e6:.1f} MB).", file=sys.stderr)
    return 0
