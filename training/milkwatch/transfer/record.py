"""Moved to `model_file`."""

from milkwatch.transfer.model_file import TransferRecord

__all__ = ["TransferRecord"]
