"""The one place where a job's output can enter an answer to the owner."""

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import RedactingFilter
from homing_pigeon.execution.output import Output
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.searchable import output_was_quarantined

_LINES = 10
_CHARS = 400  # of each stream


def output_tail(context: AppContext, job_id: str) -> str:
    """The redacted end of a finished job's output. Empty without `chat.include_output`, or if the watch took it."""
    settings, ledger = context.settings, Ledger(context.db)
    job = ledger.find(job_id) if settings.chat.include_output else None
    if job is None or job.outcome in (None, "remediated"):
        return ""
    if output_was_quarantined(context.db, job.seq):
        return ""  # the runner died after it was quarantined, before the result was stored
    output, tail = Output(ledger.folder(job)), ""
    for name in ("stdout", "stderr"):
        if lines := StreamReader(output.stream(name), RedactingFilter(settings)).last_lines(_LINES):
            tail += f"\nEnd of {name}:\n" + "\n".join(lines)[-_CHARS:]
    return tail
