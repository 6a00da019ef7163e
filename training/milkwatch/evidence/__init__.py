"""The statistics behind `milkwatch validate`. `verify.verify` runs them all on a table and its verdicts."""
