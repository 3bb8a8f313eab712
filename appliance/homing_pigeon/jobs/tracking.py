"""Record what a job changes in its workspace, and tell the quota and the watch, so that neither walks the tree."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.changes import changes_member
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.events import ChangesWaiting
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.workspaces.catalog import choose_workdir, has_had_workspaces
from homing_pigeon.workspaces.changes.summary import ChangeSummary
from homing_pigeon.workspaces.errors import ChangesError
from homing_pigeon.workspaces.exposure import private_paths
from homing_pigeon.workspaces.trees import tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

if TYPE_CHECKING:
    from homing_pigeon.workspaces.changes.registry import Trackers
    from homing_pigeon.workspaces.changes.tracker import Tracker

log = logging.getLogger(__name__)


class JobTracking:
    """One job's use of the tracker. If there is none, or it fails, the job still runs and the tree is walked."""

    def __init__(self, workdir: Workdir, settings: Settings) -> None:
        self._workdir, self._settings = workdir, settings
        self.tracker: Tracker | None = None
        self.summary = ChangeSummary()

    def note_alive(self) -> None:
        if self.tracker:
            with suppress(OSError):
                self.tracker.note_alive(2 * self._settings.remediation_sample_sec)

    def lasting_bytes(self) -> int:
        """Return what counts towards the workdir's `max_bytes`: its $HOME, and any files of its own."""
        workdir, size = self._workdir, None
        home = _trackers().measure(workdir.home) if workdir.home else 0
        if workdir.offered and not workdir.reviewed:
            return home
        if self.tracker:
            with suppress(ChangesError):
                size = self.tracker.size()
        return home + (tree_bytes(workdir.path) if size is None else size)

    def written_files(self) -> list[str] | None:
        """Return the paths that the job has written so far, or None if they are not known."""
        if self.tracker:
            with suppress(ChangesError):
                return self.tracker.written_files()
        return None

    def members(self, view_filter: ViewFilter, *, with_paths: bool) -> dict[str, Any]:
        """Return `changes` for the job's result, once the tracking has ended."""
        return changes_member(self.summary, view_filter, with_paths=with_paths)


@contextmanager
def track_job(
    context: AppContext, record: JobRecord, workdir: Workdir, settings: Settings, may_change: bool
) -> Iterator[JobTracking]:
    """Count all that changes in the workspace during this block as the job's."""
    tracking = JobTracking(workdir, settings)
    with ExitStack() as stack:
        try:
            if workdir.records and may_change:
                tracker = stack.enter_context(_trackers().use(workdir, settings))
                tracker.begin(record.job_id, record.key)
                tracking.tracker = tracker
        except ChangesError as error:
            if workdir.reviewed:
                raise _cannot_review(error) from None
            tracking.summary = ChangeSummary(note=f"changes were not tracked: {error}")
        try:
            tracking.note_alive()
            yield tracking
        finally:
            try:
                if tracking.tracker:
                    tracking.summary = tracking.tracker.end()
            except ChangesError as error:
                log.warning("the changes of job %s were not recorded: %s", record.job_id, error)
                tracking.summary = ChangeSummary(note=f"changes were not tracked: {error}")
            tracking.tracker = None  # what outlasts the job, such as a service, must not read the next job's record
            if workdir.reviewed and not tracking.summary.is_empty:
                context.events.publish(ChangesWaiting(record.workspace or ""))


def update_private_copy(workdir: Workdir, settings: Settings) -> None:
    """For a folder under review, make the copy or bring the owner's changes into it. Raises Rejection."""
    if workdir.reviewed:
        try:
            with _trackers().use(workdir, settings) as tracker:
                tracker.catch_up()
        except ChangesError as error:
            raise _cannot_review(error) from None


def workdir_for_owner(context: AppContext, workspace: str, key: str = "") -> Workdir:
    """Return a workspace as its jobs get it, with the same paths hidden. Raises Rejection."""
    settings = context.settings
    private = private_paths(context.config.loaded) if settings.sandboxed else []
    return choose_workdir(Path(), key, workspace, settings, private)


def recover_offered_folders(context: AppContext) -> None:
    """Finish any apply or undo in the owner's folders that a crash cut short."""
    _for_offered_folders(context, lambda tracker: tracker.recover())


def index_offered_folders(context: AppContext) -> None:
    """Look at each folder that jobs may change, so that its first job need not wait for that."""
    for name in _for_offered_folders(context, lambda tracker: tracker.catch_up()):
        context.events.publish(ChangesWaiting(name))


def sweep_changes(context: AppContext, now: float) -> None:
    """Forget the changes of old jobs."""
    if has_had_workspaces(settings := context.settings):
        _trackers().sweep(settings, now)


def _trackers() -> "Trackers":
    """Return the open trackers. They are imported here, so that a box with no workspaces never loads them."""
    from homing_pigeon.workspaces.changes.registry import trackers

    return trackers


def _for_offered_folders(context: AppContext, act: Callable[["Tracker"], None]) -> list[str]:
    """Return the folders in which something waits for review afterwards."""
    settings, waiting = context.settings, []
    for name in settings.folders:
        try:
            if (workdir := workdir_for_owner(context, name)).records:
                with _trackers().use(workdir, settings) as tracker:
                    act(tracker)
                    waiting += [name] if workdir.reviewed and tracker.has_pending() else []
        except Rejection:
            continue  # `pigeon doctor` and each job there say why
        except ChangesError as error:
            log.warning("folder %s: %s", name, error)
    return waiting


def _cannot_review(error: ChangesError) -> Rejection:
    return Rejection(f"the folder is under review, and its private copy cannot be made ready: {error}")
