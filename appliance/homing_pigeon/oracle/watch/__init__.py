"""Watch jobs as they run, and act on a closed list of tripwires."""

from homing_pigeon.oracle.watch.monitor import Watch

__all__ = ["Watch"]
