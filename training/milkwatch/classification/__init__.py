"""Telling classes apart: classifiers, the search among them, and knowing when a spectrum is of none."""
