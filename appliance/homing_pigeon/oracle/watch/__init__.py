"""Watching jobs as they run, and acting on a closed list of tripwires."""

from homing_pigeon.oracle.watch.monitor import Watch

__all__ = ["Watch"]
