"""Data in memory: spectra with their columns, data sets of numbers, and folds that keep groups together."""
