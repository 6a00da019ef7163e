"""What `milkwatch validate` runs: a model's verdicts on a table, and how they compare with the reference values."""
