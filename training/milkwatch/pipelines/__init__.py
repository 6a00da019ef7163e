"""Chains of fitted steps, and the weighted blend of pipelines that a search returns."""
