"""Reports: each is one HTML file that works offline, prints cleanly, and leads with a verdict per target."""

from milkwatch.report.comparison import comparison_report
from milkwatch.report.prediction import prediction_report
from milkwatch.report.training import training_report
from milkwatch.report.validation import validation_report

__all__ = ["comparison_report", "prediction_report", "training_report", "validation_report"]
