"""What lab results say of a model's bias, and the correction that follows. Pure functions, with no I/O."""
