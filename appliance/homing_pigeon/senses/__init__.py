"""Senses: take in signed alerts from sensors, record them, and have the serious ones briefed."""
