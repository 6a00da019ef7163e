"""From a spectrum to its result, and from results to the present value. Pure functions, with no I/O."""
