"""Checks on numbers given on the command line, as argparse types."""

import math
from argparse import ArgumentTypeError

from milkwatch.columns import number

MAX_COUNT = 10_000
MIN_RATE = 1e-4


def rate(text: str) -> float:
    if not (value := number(text)) >= MIN_RATE:
        raise ArgumentTypeError(f"{text!r} is not a number of at least {MIN_RATE:g}; write it like 5 or 0.2")
    return value


def count(text: str) -> int:
    if not 1 <= (value := number(text)) <= MAX_COUNT or value != math.floor(value):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(value)
