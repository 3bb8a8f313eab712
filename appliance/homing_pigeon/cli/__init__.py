"""The `pigeon` command: parses, calls, prints."""
