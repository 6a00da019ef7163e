"""What outlives a restart: the outbox, named values, the history and the audit log, in SQLite and files of spectra."""
