"""Measurements of the product, beside its peers. Each runs as `python -m benchmarks.NAME`."""
