"""A process group that is killed when the runner ends, however it ends.

bwrap's `--die-with-parent` covers a sandbox only once its command starts. If the runner ended before that, the sandbox
would wait for ever, or run its job unwatched. So each sandbox is in this group until then. Its command starts in a
session of its own, and cannot signal the group.
"""

import os
import subprocess
from functools import cache

# Only the runner holds the other end of the shell's input, so `read` returns when the runner has ended.
_KILL_AT_END_OF_INPUT = "trap '' HUP INT TERM; read -r line; kill -s KILL 0"


def sandbox_process_group() -> int:
    return _group_leader().pid


@cache
def _group_leader() -> "subprocess.Popen[bytes]":
    """It is never waited for, so the group can be joined even if somebody kills it."""
    read_end, write_end = os.pipe()
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _KILL_AT_END_OF_INPUT],
            env={},
            cwd="/",
            stdin=read_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
    except OSError:
        os.close(write_end)
        raise
    finally:
        os.close(read_end)
