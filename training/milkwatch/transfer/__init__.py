"""Moving a model to a second instrument, from samples measured on both."""

from milkwatch.transfer.model_file import transfer

__all__ = ["transfer"]
