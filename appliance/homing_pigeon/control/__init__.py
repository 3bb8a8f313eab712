"""The owner's operations, and the socket on which the running runner serves them. See docs/control.md."""
