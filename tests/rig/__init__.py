"""Real parts for tests and benchmarks: a broker, the daemon as a process, and clients of both."""
