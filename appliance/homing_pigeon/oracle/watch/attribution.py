"""Decide which of the jobs that ran at the time changed a file, so that none is blamed for another's work."""

import math
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from homing_pigeon.oracle.watch.snapshot import ChangedPath

_CLOCK_SLACK_SEC = 0.02  # file times lag the clock by a tick
_MOST_REMEMBERED = 256


@dataclass(eq=False)
class RunningJob:
    own_text: Sequence[bytes]  # its scripts, arguments and variables
    began: float = field(default_factory=time.time)
    ended: float = math.inf

    def names(self, change: ChangedPath) -> bool:
        return any(os.fsencode(change.path.name) in text for text in self.own_text)


class Attribution:
    """Remembers each job for as long as one that overlapped with it still runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: list[RunningJob] = []

    def enter(self, running_job: RunningJob) -> None:
        with self._lock:
            self._recent.append(running_job)

    def leave(self, running_job: RunningJob) -> None:
        with self._lock:
            running_job.ended, running_job.own_text = time.time(), [text[:65536] for text in running_job.own_text]
            oldest_start = min((other.began for other in self._recent if other.ended == math.inf), default=math.inf)
            self._recent = [other for other in self._recent if other.ended >= oldest_start]
            if len(self._recent) > _MOST_REMEMBERED:
                self._merge_oldest()

    def _merge_oldest(self) -> None:
        """Keep only the time span of the older ended jobs, since a service overlaps with any number of them."""
        oldest = [job for job in self._recent if job.ended < math.inf][: _MOST_REMEMBERED // 2]
        if oldest:
            merged = RunningJob([], min(job.began for job in oldest), max(job.ended for job in oldest))
            self._recent = [merged, *(job for job in self._recent if job not in oldest)]

    def author(self, change: ChangedPath, me: RunningJob) -> Literal["me", "another", "unknown"]:
        """With several jobs running at the time, the one whose own text names the file is taken to have changed it."""
        with self._lock:
            others = [
                other
                for other in self._recent
                if other is not me and other.ended >= me.began and other.began <= change.at + _CLOCK_SLACK_SEC
            ]
        if not others:
            return "me"
        named_by_another = any(other.names(change) for other in others)
        if me.names(change) != named_by_another:
            return "another" if named_by_another else "me"
        return "unknown"
