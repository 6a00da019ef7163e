"""Each instrument while the daemon runs: its readings and lab results go to the store, and its condition to a snapshot."""
