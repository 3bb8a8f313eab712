"""Keep a job within its disk limits. They are measured while it runs and when it ends, so it can overshoot a little."""

import time
from collections.abc import Callable
from dataclasses import replace

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Run
from homing_pigeon.workspaces.trees import disk_is_full, tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

_REST_FACTOR = 20  # measuring a large tree takes at most a twentieth of the time


class Quota:
    """The disk limits of one job. `lasting_bytes` measures what counts towards `workdir.max_bytes`."""

    def __init__(
        self, workdir: Workdir, settings: Settings, cancel_token: CancelToken, lasting_bytes: Callable[[], int]
    ) -> None:
        self._lasting_bytes = lasting_bytes
        self._workdir, self._settings, self._cancel_token = workdir, settings, cancel_token
        # A workspace that is already over may shrink, or no job could ever clean it.
        self._most = None if workdir.max_bytes is None else max(workdir.max_bytes, lasting_bytes())
        # A quick job can overshoot before it is measured. Without this, each could add to what the last one left.
        self.files_may_grow = self._most is None or self._most <= 2 * (workdir.max_bytes or 0)
        self._rest_until = 0.0

    def look(self) -> None:
        began = time.monotonic()
        if disk_is_full(self._settings.base_dir):
            self._cancel_token.cancel("aborted", "the box's disk is full")
        elif began >= self._rest_until:
            if excess := self._excess():
                self._cancel_token.cancel("aborted", excess)
            self._rest_until = began + (time.monotonic() - began) * _REST_FACTOR

    def settle(self, run: Run) -> Run:
        """Fail a job that passed a limit and ended before the next measurement."""
        if run.ending.halt is None and (excess := self._excess()):
            return replace(run, ending=replace(run.ending, exit_code=ENDED_BY_RUNNER, halt="aborted", detail=excess))
        if run.ending.halt is None and run.ending.exit_code != 0 and not self.files_may_grow:
            why = f"{_counted(self._workdir)} over twice max_workspace_bytes, so no file can be written; delete files"
            return replace(run, ending=replace(run.ending, detail=why))
        return run

    def _excess(self) -> str | None:
        """Which limit is passed, in words for the sender."""
        workdir, max_tmp_bytes = self._workdir, self._settings.security.confinement.max_tmp_bytes
        if self._most is not None and self._lasting_bytes() > self._most:
            return f"{_counted(workdir)} over max_workspace_bytes ({workdir.max_bytes}); delete files from there"
        for target, folder in workdir.scratch.items():
            if folder != workdir.home and tree_bytes(folder) > max_tmp_bytes:
                return f"{target} is over max_tmp_bytes ({max_tmp_bytes})"
        return None


def _counted(workdir: Workdir) -> str:
    if workdir.offered and not workdir.reviewed:
        return "$HOME is"
    return "the workspace and its $HOME are" if workdir.home else "the workspace is"
