"""Turn the end of a started job into its stored outcome, however the job ended."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.service import Disclosure
from homing_pigeon.events import Outcome
from homing_pigeon.execution.output import Output
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Run
from homing_pigeon.jobs.kinds import Completion
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.jobs.slow_queries import SlowQueryPool
from homing_pigeon.oracle.review import Review
from homing_pigeon.protocol.messages import ResultPolicy
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import JobRecord, Ledger

log = logging.getLogger(__name__)

_STORE_RETRY_SEC = 2


class Results:
    def __init__(self, context: AppContext, disclosure: Disclosure) -> None:
        self.disclosure, self.replies, self.slow_queries = disclosure, Replies(context, disclosure), SlowQueryPool()
        self._ledger = Ledger(context.db)

    def conclude(self, record: JobRecord, policy: ResultPolicy, completion: Completion, review: Review) -> None:
        """A result that waits for the local model is finished in another thread, which frees the worker."""

        def finish(wait: bool) -> None:
            findings = replace(review.final_findings(completion.run.ending, wait=wait), watch=completion.watch)
            try:
                until_stored(lambda: self._finish(record, policy, completion, findings, wait=wait))
            except Exception as error:  # noqa: BLE001 - it is logged and reported
                self.report_fault(record, error)

        slow = review.awaits_model or self.disclosure.may_wait(policy.queries)
        if not (slow and self.slow_queries.submit(f"job {record.job_id}", lambda: finish(True))):
            finish(False)

    def report_fault(self, record: JobRecord, error: Exception) -> None:
        """Answer for a job that met a fault of ours. Its output is withheld, since the watch may not have seen it."""
        log.error("job %s: %s", record.job_id, error, exc_info=not isinstance(error, OSError | StoreError))
        reason = f"a fault on the box: {getattr(error, 'strerror', None) or 'the owner can see it in the log'}"
        until_stored(lambda: self.give_up(record, reason, Findings(unwatched=True)))

    def give_up(self, record: JobRecord, reason: str, findings: Findings) -> None:
        """Report a job as interrupted if it had started, and otherwise as rejected."""
        current = self._ledger.find(record.job_id) or record
        if current.state != "started":
            self.replies.reject(current, reason)
            return
        run = Run(Ending(ENDED_BY_RUNNER, 0, halt="interrupted", detail=reason), Output(self._ledger.folder(current)))
        policy = self.policy_of(current)
        if findings.unwatched:  # a query may be what caused the fault
            policy = policy.model_copy(update={"queries": []})
        self._finish(current, policy, Completion(run), findings, wait=False)

    def policy_of(self, record: JobRecord) -> ResultPolicy:
        """What a started job asked to be told. Once its request is swept, there is no output left to tell."""
        return ResultPolicy.model_validate((self._ledger.request(record) or {}).get("result_policy") or {})

    def _finish(
        self, record: JobRecord, policy: ResultPolicy, completion: Completion, findings: Findings, *, wait: bool
    ) -> None:
        run = completion.run
        outcome = self.disclosure.conclude(record, policy, run, findings, completion.extras, wait=wait)
        self.replies.finish(record, _status(run, findings), outcome, run.stored_bytes)


def until_stored(write: Callable[[], object]) -> None:
    """Repeat a write while the database refuses it, as on a full disk. The result waits in memory meanwhile."""
    complaint = None
    while True:
        try:
            write()
            return
        except StoreError as error:
            if str(error) != complaint:
                log.error("%s (trying again until it works)", complaint := str(error))
            time.sleep(_STORE_RETRY_SEC)


def _status(run: Run, findings: Findings) -> Outcome:
    if findings.watch.remediation:
        return "remediated"
    halt = run.ending.halt
    if halt is None or halt == "aborted":
        return "ok" if run.ending.exit_code == 0 else "failed"
    return halt
