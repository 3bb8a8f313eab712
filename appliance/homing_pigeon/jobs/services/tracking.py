"""Tell a service's quota and watch what it writes, while other jobs' changes are recorded as usual."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.events import ChangesWaiting
from homing_pigeon.jobs.tracking import JobTracking
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.workspaces.changes.registry import trackers
from homing_pigeon.workspaces.changes.versions import ChangesError
from homing_pigeon.workspaces.workdir import Workdir


class ServiceTracking(JobTracking):
    """A service's use of the tracker. What changes during its start, and between other jobs, counts as its own."""

    written: Callable[[], list[str]] | None = None

    def note_alive(self) -> None:
        """Do nothing: the tracker's heartbeat belongs to the job that it is recording."""

    def written_files(self) -> list[str] | None:
        with suppress(ChangesError):
            return self.written() if self.written else None
        return None


@contextmanager
def track_service(
    context: AppContext, record: JobRecord, workdir: Workdir, settings: Settings
) -> Iterator[ServiceTracking]:
    """Raises ChangesError if a folder under review cannot be tracked. Any other is then walked."""
    tracking = ServiceTracking(workdir, settings)
    with ExitStack() as stack:
        try:
            if workdir.records:
                tracker = stack.enter_context(trackers.use(workdir, settings))
                tracking.written, tracking.tracker = stack.enter_context(tracker.following_service()), tracker
        except ChangesError:
            if workdir.reviewed:
                raise
        yield tracking
        has_written = workdir.reviewed and tracking.written_files()
    if has_written:
        context.events.publish(ChangesWaiting(record.workspace or ""))
