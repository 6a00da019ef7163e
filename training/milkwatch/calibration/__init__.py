"""From a data set and a recipe to a fitted calibration, with its errors from nested cross-validation."""
