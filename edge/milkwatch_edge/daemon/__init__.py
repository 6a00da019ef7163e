"""The running daemon: its start and end, the loop, reloads, and what systemd expects of it."""
