"""The former name of `milkwatch.validation.validate`."""

from milkwatch.validation.validate import validate as verify

__all__ = ["verify"]
