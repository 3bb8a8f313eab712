"""Keeping a job from filling the disk or its workspace. Measured while it runs, so it can overshoot a little."""

import time
from dataclasses import replace

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Run
from homing_pigeon.workspaces.trees import disk_is_full, tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

_REST_FACTOR = 20  # measuring a large tree takes at most a twentieth of the time


class Quota:
    def __init__(self, workdir: Workdir, settings: Settings, cancel_token: CancelToken) -> None:
        self._workdir, self._settings, self._cancel_token = workdir, settings, cancel_token
        self._applies = workdir.lasting and not workdir.offered
        # A workspace that is already over may shrink, or no job could ever clean it.
        self._most = max(settings.max_workspace_bytes, tree_bytes(workdir.path)) if self._applies else 0
        self._rest_until = 0.0
        self._why = f"the workspace is over max_workspace_bytes ({settings.max_workspace_bytes}); delete files from it"

    def look(self) -> None:
        began = time.monotonic()
        if disk_is_full(self._settings.base_dir):
            self._cancel_token.cancel("aborted", "the box's disk is full")
        elif began >= self._rest_until:
            if self._is_over():
                self._cancel_token.cancel("aborted", self._why)
            self._rest_until = began + (time.monotonic() - began) * _REST_FACTOR

    def settle(self, run: Run) -> Run:
        """A job that was over before anyone looked fails all the same."""
        if run.ending.halt is None and self._is_over():
            return replace(run, ending=replace(run.ending, exit_code=ENDED_BY_RUNNER, halt="aborted", detail=self._why))
        return run

    def _is_over(self) -> bool:
        return self._applies and tree_bytes(self._workdir.path) > self._most
