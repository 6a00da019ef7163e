"""Reports: each is one HTML file that works offline, prints cleanly, and leads with a verdict per target.

A command imports only its own, since those of `train` and `compare` take seconds to load.
"""
