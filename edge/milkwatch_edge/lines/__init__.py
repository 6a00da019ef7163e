"""Each instrument while the daemon runs: it takes events, writes to the store, and gives a snapshot of itself."""
