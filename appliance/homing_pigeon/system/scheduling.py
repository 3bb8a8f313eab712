"""Tell Linux whether the runner wants throughput or quick wake-ups. Other systems are left as they are."""

import os
import sys
import threading
from contextlib import suppress


def favour_throughput(wanted: bool) -> None:
    """Switch every thread to or from SCHED_BATCH, under which one that wakes does not interrupt another.

    Python's threads wake each other at every system call, so this makes a burst about 5% quicker. It would slow a
    single job on a busy machine. A thread that the owner has given any other policy keeps it.
    """
    if sys.platform == "linux":
        old, new = (os.SCHED_OTHER, os.SCHED_BATCH) if wanted else (os.SCHED_BATCH, os.SCHED_OTHER)
        for thread in threading.enumerate() if _began_as_usual else ():
            with suppress(OSError):  # it has ended
                if thread.native_id and os.sched_getscheduler(thread.native_id) == old:
                    os.sched_setscheduler(thread.native_id, new, os.sched_param(0))


def _has_usual_policy() -> bool:
    with suppress(OSError):  # musl does not offer the call
        return sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER
    return False


_began_as_usual = _has_usual_policy()
