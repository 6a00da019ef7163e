"""Faults of every kind, against Mosquitto and the daemon's own process, with a count of what each one costs."""
