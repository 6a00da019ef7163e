"""A text file as rows of cells."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from milkwatch_edge.errors import InputError

Row = tuple[int, list[str]]

MAX_BYTES = 4 << 30


def numbered_rows(path: Path) -> Iterator[Row]:
    """Each row that holds anything, with the line it starts on."""
    line = 1
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: the file is over the limit of {MAX_BYTES >> 30} GiB; split it")
        with path.open(encoding="utf-8-sig", newline="") as file:
            for text in file:
                if '"' in text:
                    reader = csv.reader(chain([text], file), strict=True, skipinitialspace=True)
                    cells, lines = next(reader), reader.line_num
                else:  # several times faster than csv
                    cells, lines = text.rstrip("\r\n").split(","), 1
                if any(map(str.strip, cells)):
                    yield line, cells
                line += lines
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save or export it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: this is not comma-separated text ({error}); "
            "check its quotes, or save it as 'CSV UTF-8' with commas between cells"
        ) from None
