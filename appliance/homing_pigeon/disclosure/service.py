"""Decide what a sender learns about a job: its result, its progress, and the answers to its queries."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import digests, rendering
from homing_pigeon.disclosure.findings import Findings, WatchReport
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.disclosure.rendering import BothStreams
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.events import BudgetSpent
from homing_pigeon.execution.run import Run
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.fields import View
from homing_pigeon.protocol.messages import Query, ResultPolicy
from homing_pigeon.protocol.replies import Answer, JobResult, QueryReply
from homing_pigeon.store.disclosures import DisclosureRecord, DisclosureRecords
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.principals import Principal

if TYPE_CHECKING:
    from homing_pigeon.disclosure.queries import AlertSearch

DAY = 86_400
NARROWED = "the owner has since changed what this key may see"

# Gives the members that a kind of job adds to its result. It shows nothing but what passes the filter.
ExtraMembers = Callable[[ViewFilter], Mapping[str, Any]]


class Disclosure:
    def __init__(self, context: AppContext, model: LocalModel, search_alerts: "AlertSearch") -> None:
        self._context, self._model, self._search_alerts = context, model, search_alerts
        self._db, self._ledger, self._records = context.db, Ledger(context.db), DisclosureRecords(context.db)

    def filter_for(self, principal_id: str, wanted: View = "full") -> ViewFilter:
        """The filter under today's settings."""
        return self.filter_of(self._context.principals.find(principal_id), wanted)

    def filter_of(self, principal: Principal | None, wanted: View = "full") -> ViewFilter:
        """The filter for a principal that was found just now, which looked at the config file."""
        settings = self._context.config.last_read
        return ViewFilter(wanted, settings.view_ceiling(principal.key) if principal else "attested", settings)

    def may_wait(self, queries: Sequence[Any]) -> bool:
        """Whether answering could wait for the local model, and so must not hold up a worker or a transport."""
        return any(isinstance(query, dict) and query.get("op") == "ask" for query in queries) and self._model.available

    def conclude(
        self,
        record: JobRecord,
        policy: ResultPolicy,
        run: Run,
        findings: Findings,
        extras: Sequence[ExtraMembers] = (),
        *,
        wait: bool = True,
    ) -> JobOutcome:
        """Read what a job's result needs from its output and files. Without `wait`, the local model counts as busy."""
        view_filter, withheld = self.filter_for(record.key, policy.view), findings.withholds_output
        view, most_queries = view_filter.view, view_filter.settings.max_query_budget
        outcome = JobOutcome(
            record.job_id,
            record.kind,
            record.digest,
            run.ending,
            view,
            findings,
            run.steps,
            run.refused_hosts,
            run.network,
        )
        both = digests.NO_STREAMS if withheld else run.streams
        content = rendering.output(outcome, both, view_filter)
        digest, salt = (digests.plain_digest(content), None) if view == "full" else digests.salted(both)
        content["output_digest"] = digest
        if run.files:
            content["outputs"] = [rendering.output_file(view_filter, file, withheld) for file in run.files]

        budget = most_queries if policy.query_budget is None else min(policy.query_budget, most_queries)
        spent, confinement = min(budget, len(policy.queries)), _confinement(findings.watch)
        disclosed = DisclosureRecord(
            record.seq, view, digest, salt, budget, spent, run.ending.exit_code, withheld, confinement,
            findings.watch.partial,
        )  # fmt: skip
        self._records.open(disclosed)
        if policy.queries:
            content["answers"] = self._answer(policy.queries, budget, disclosed, both, view_filter, wait=wait)
        members = dict(_with_attestations(content))
        for extra in () if withheld else extras:
            members |= extra(view_filter)
        return replace(outcome, content=members, view_stamp=view_filter.stamp)

    def result(self, principal: Principal | None, outcome: JobOutcome) -> JobResult:
        """Render a result for sending, under the narrower of the job's own view and today's."""
        view_filter = self.filter_of(principal, outcome.view)
        if outcome.view_stamp is None or view_filter.still_allows(outcome.view_stamp):
            return render_unchanged(outcome, view_filter)
        result = rendering.summary(outcome, view_filter)
        return result if outcome.is_rejection else result | self._read_again(outcome, view_filter)

    def follow_up(self, principal_id: str, query: Query) -> QueryReply:
        settings, now = self._context.settings, time.time()
        record = self._ledger.find(query.job_id)
        if record is None or record.key != principal_id or record.finished_at is None:
            return QueryReply(answers=[], rejected="unknown_job")
        if record.swept or now - record.finished_at > settings.output_retention_days * DAY:
            return QueryReply(answers=[], rejected="expired")
        if (disclosed := self._records.find(record.seq)) is None:
            return QueryReply(answers=[], rejected="unsupported")  # nothing ran
        hourly = settings.max_queries_per_hour
        if hourly and not self._records.admit(record.key, hourly, now):
            self._context.events.publish(BudgetSpent("hourly_queries"))
            return QueryReply(answers=[], rejected="rate_limit")
        left = self._records.spend(record.seq, len(query.queries), settings.max_query_budget)
        both = digests.kept_streams(self._db, record, withheld=disclosed.withheld)
        answers = self._answer(query.queries, left, disclosed, both, self.filter_for(record.key, disclosed.view))
        return QueryReply(answers=answers, budget_remaining=max(0, left - len(answers)))

    def progress(self, record: JobRecord, policy: ResultPolicy) -> list[str] | None:
        """The last lines of a job that has started, or None if the view shows no text."""
        disclosed = self._records.find(record.seq)
        view_filter = self.filter_for(record.key, disclosed.view if disclosed else policy.view)
        if not view_filter.shows_text or (disclosed and disclosed.withheld):
            return None
        both = digests.kept_streams(self._db, record, withheld=False)
        from homing_pigeon.disclosure.queries import TAIL_LINES, last_lines

        return last_lines(both, view_filter, TAIL_LINES, growing=disclosed is None)

    def sweep(self, now: float) -> None:
        self._records.sweep(now)

    def _read_again(self, outcome: JobOutcome, view_filter: ViewFilter) -> JobResult:
        """Filter the kept output anew. Of the earlier files and answers, only what holds no text stays."""
        record = self._ledger.find(outcome.job_id)
        disclosed = self._records.find(record.seq) if record and not record.swept else None
        if record is None or disclosed is None:
            return JobResult(view=view_filter.view, stdout="", stderr="", reason=f"{NARROWED}, and its output is gone")
        both = digests.kept_streams(self._db, record, withheld=disclosed.withheld)
        result, earlier = rendering.output(outcome, both, view_filter), outcome.content
        result["output_digest"] = digest = digests.digest_under(view_filter, disclosed, both, self._db)
        if "outputs" in earlier:
            result["outputs"] = [{"name": file["name"], "omitted": NARROWED} for file in earlier["outputs"]]
        if "answers" in earlier:
            result["answers"] = [_without_text(answer, digest) for answer in earlier["answers"]]
        return _with_attestations(result)

    def _answer(
        self,
        queries: list[Any],
        allowed: int,
        disclosed: DisclosureRecord,
        both: BothStreams,
        view_filter: ViewFilter,
        *,
        wait: bool = True,
    ) -> list[Answer]:
        if len(queries) > allowed:
            self._context.events.publish(BudgetSpent("job_queries"))
        digest = partial(digests.digest_under, view_filter, disclosed, both, self._db)
        from homing_pigeon.disclosure.queries import QueryAnswerer

        answerer = QueryAnswerer(disclosed, both, view_filter, digest, self._model, self._search_alerts, wait)
        return answerer.answers(queries, allowed)


def render_unchanged(outcome: JobOutcome, view_filter: ViewFilter) -> JobResult:
    """The result with its content as it was read when the job ended."""
    return rendering.summary(outcome, view_filter) | cast(JobResult, outcome.content)


def _with_attestations(result: JobResult) -> JobResult:
    if result["view"] == "attested":
        attested = (answer for answer in result.get("answers", ()) if "predicate" in answer)
        result["attestations"] = [{k: v for k, v in each.items() if k not in ("op", "value")} for each in attested]
    return result


def _without_text(answer: Answer, digest: str) -> Answer:
    if "digest" in answer:
        return answer | {"digest": digest}
    return answer if "predicate" in answer or "rejected" in answer else {"op": answer["op"], "rejected": "policy"}


def _confinement(watch: WatchReport) -> str:
    if watch.inconclusive:
        return "inconclusive"
    return {True: "confined", False: "violation_detected", None: "unconfigured"}[watch.confined]
