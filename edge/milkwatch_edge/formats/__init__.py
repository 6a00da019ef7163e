"""Files and text that both the line and the lab read or write: instrument files, tables, times and charts."""
