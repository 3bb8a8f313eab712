"""Homing Pigeon. The public Python interface is `homing_pigeon.sender`; the rest is internal."""

__version__ = "1.1.0"
