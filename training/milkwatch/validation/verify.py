"""The former name of `milkwatch.validation.validate`."""

from milkwatch.validation.validate import verify

__all__ = ["verify"]
