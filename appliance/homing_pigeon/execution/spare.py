"""One sandbox made ahead of time for the commonest job, since making it is most of what a short job costs.

It is an ordinary sandbox, used once, stopped just short of `sh /work/script`. Its folder is empty until a job takes
it, so there is nothing that it could run by itself. A job that differs in any way gets a sandbox of its own.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from homing_pigeon.execution.launch import Launch, launch
from homing_pigeon.execution.process import LaunchError
from homing_pigeon.execution.sandbox import Sandboxed
from homing_pigeon.execution.scene import Scene
from homing_pigeon.execution.stage import WORKDIR, Site, Stage

_ARGV = ("sh", f"{WORKDIR}/script")
_LULL_SEC = 0.1


class Spare:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._workdir = stage, stage.folder / "spare"
        self._scene = stage.scene(Site(stage.folder, self._workdir), {})
        self._lock = threading.Lock()
        self._ready: Launch[Sandboxed] | None = None
        self._gone = threading.Event()

    def keep_ready(self, jobs_are_waiting: Callable[[], object]) -> None:
        """Give it a thread for as long as the runner lives: the kernel ends a sandbox with the thread that made it."""
        stage = self._stage
        while stage.shows_only_the_system:
            self._workdir.mkdir(exist_ok=True)
            self._ready = launch(lambda *streams: Sandboxed(_ARGV, self._scene, stage.limits, streams, stage.folder))
            self._gone.wait()
            self._gone.clear()
            if not jobs_are_waiting():
                time.sleep(_LULL_SEC)  # let the job that took it have the processor

    def take(self, argv: Sequence[str], scene: Scene, workdir: Path) -> Launch[Sandboxed] | None:
        """If it is what this job would have got anyway, its folder takes the place of the job's empty `workdir`."""
        if tuple(argv) != _ARGV or _apart_from_workdir(scene) != _apart_from_workdir(self._scene):
            return None
        with self._lock:
            if (ready := self._ready) is None:
                return None
            if ready.tree.shows(self._workdir, at=WORKDIR):
                try:
                    self._workdir.rename(workdir)
                except OSError:
                    return None  # the job's files are in there
            elif ready.tree.has_ended():
                with suppress(LaunchError):
                    ready.tree.wait()
                ready.close()
                ready = None
            else:
                return None  # it is still being made
            self._ready = None
        self._gone.set()
        return ready


def _apart_from_workdir(scene: Scene) -> object:
    return scene.env, scene.network, [mount for mount in scene.mounts if mount.target != WORKDIR]
