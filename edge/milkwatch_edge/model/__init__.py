"""The model file: its card, its runner and the verdict on a spectrum. The lab side uses the same code."""
