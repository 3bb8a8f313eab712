"""The wire format: pure functions, with no I/O and the clock passed in."""
