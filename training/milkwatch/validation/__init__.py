"""What `milkwatch validate` runs: a model's verdicts on a table, and their statistics against the lab."""
