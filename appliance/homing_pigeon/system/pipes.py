"""Pipes that one thread can wait on together. These are the calls of `os` and `select`, except on Windows.

Read a pipe from `pipe` only with this `read`, after `poll` has reported it or `set_blocking` was turned off.
"""

import sys

if sys.platform == "win32":
    from homing_pigeon.system.windows.pipes import POLLIN, pipe, read, set_blocking
    from homing_pigeon.system.windows.pipes import PipePoll as poll  # noqa: N813 - as `select` names it
else:
    from os import pipe, read, set_blocking
    from select import POLLIN, poll

__all__ = ["POLLIN", "pipe", "poll", "read", "set_blocking"]
