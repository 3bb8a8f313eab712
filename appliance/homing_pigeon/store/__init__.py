"""The SQLite database that is the runner's only truth."""
