"""The commands' reports: each is one HTML file that works offline, prints cleanly, and starts with its findings."""
