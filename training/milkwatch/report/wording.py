"""Wording that the reports share with the commands' text. It must import nothing of the `train` extra."""

from milkwatch_edge.model.card import Card

NONE_SCREENED = "No row was screened out of training."
SCREENED_HEADER = ("Row", "Sample", "For", "Reason")
DIFFERENCE_HEADER = ("Difference (95%)", "Test", "Corrected p", "Cohen's d", "Verdict")


def screened_rows(card: Card) -> list[tuple[int, str, str, str]]:
    return [(s.row, s.sample, s.target or "all targets", s.reason) for s in card.training.screened]


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name


def amount(value: float, unit: str | None, digits: int = 3) -> str:
    """A value to that many significant digits, followed by its unit."""
    return f"{float(f'{value:.{digits}g}'):g}\N{NO-BREAK SPACE}{unit or ''}".rstrip()
