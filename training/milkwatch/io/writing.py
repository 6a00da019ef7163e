"""Moved to `milkwatch.io.table`."""

from milkwatch.io.table import save_table as save_table
from milkwatch.io.table import write_table as write_table
