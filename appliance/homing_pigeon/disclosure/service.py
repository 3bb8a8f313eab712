"""Every reply about a job is made here: its result, its rejection, its progress and the answers to later queries."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import members
from homing_pigeon.disclosure.accounts import DisclosureRecord, DisclosureRecords
from homing_pigeon.disclosure.findings import Findings, WatchReport
from homing_pigeon.disclosure.members import Members
from homing_pigeon.disclosure.queries import TAIL_LINES, AlertSearch, QueryAnswerer, last_lines
from homing_pigeon.disclosure.views import RedactingFilter, ViewFilter
from homing_pigeon.events import BudgetSpent
from homing_pigeon.execution.output import Output, Stream
from homing_pigeon.execution.run import REJECTED, Run
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.fields import View
from homing_pigeon.protocol.messages import Job, Query
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord, Ledger

DAY = 86_400
_NOTHING = (Stream([]), Stream([]))
_METHOD = "SHA-384 of the salt as written here, then the kept stdout, then the kept stderr"


class Disclosure:
    def __init__(self, context: AppContext, model: LocalModel, senses: AlertSearch) -> None:
        self._context = context
        self._model = model
        self._senses = senses
        self._ledger = Ledger(context.db)
        self._accounts = DisclosureRecords(context.db)

    def may_wait(self, queries: Sequence[Any], findings: Findings | None = None) -> bool:
        """Whether the reply could wait for the model, and so must not be made on a worker."""
        if findings and findings.prediction and findings.prediction.coming_note:
            return True
        return any(isinstance(query, dict) and query.get("op") == "ask" for query in queries) and self._model.available

    def result(self, record: JobRecord, job: Job, run: Run, findings: Findings, *, wait: bool = True) -> Members:
        """Without `wait`, the model counts as busy."""
        settings, policy = self._context.settings, job.result_policy
        view_filter = ViewFilter(policy.view, settings)
        withheld = findings.watch.remediation is not None
        streams = _NOTHING if withheld else run.output.streams()
        result: Members = (
            members.ending(run.ending) | {"view": view_filter.view} | _output(view_filter, run, streams, settings)
        )

        salt = None if view_filter.view == "full" else secrets.token_hex(32)
        result["output_digest"] = _plain_digest(result) if salt is None else _salted_digest(salt, streams)
        budget = settings.max_query_budget if policy.query_budget is None else policy.query_budget
        budget = min(budget, settings.max_query_budget)
        account = DisclosureRecord(
            *(record.seq, view_filter.view, result["output_digest"], salt, budget, min(budget, len(policy.queries))),
            *(run.ending.exit_code, withheld, _confinement(findings.watch), findings.watch.partial),
        )
        self._accounts.open(account)

        if policy.queries:
            inquiry = QueryAnswerer(account, streams, settings, self._model, self._senses, wait)
            result["answers"] = self._answers(inquiry, policy.queries, budget)
        if view_filter.view == "attested":
            result["attestations"] = [_attestation(each) for each in result.get("answers", ()) if "predicate" in each]
        return result | members.findings(
            view_filter, findings, record.digest, failed=run.ending.exit_code != 0, wait=wait
        )

    def rejection(self, reason: str, record_digest: str, findings: Findings, view: View = "full") -> Members:
        """`reason` is the runner's own words about the request, but for any of the judge's objections in it."""
        settings = self._context.settings
        view_filter = ViewFilter(view, settings)
        for objection, told in zip(findings.objections or (), members.objections(view_filter, findings), strict=True):
            reason = reason.replace(objection, told)
        result = {"exit_code": REJECTED, "timed_out": False, "duration_sec": 0, "stdout": ""}
        result["stderr"] = (
            f"job rejected: {reason if view_filter.view == 'full' else RedactingFilter(settings).text(reason)}"
        )
        return result | members.findings(view_filter, findings, record_digest, failed=True, wait=False)

    def follow_up(self, key_fingerprint: str, query: Query) -> Members:
        settings, now = self._context.settings, time.time()
        record = self._ledger.find(query.job_id)
        if record is None or record.key != key_fingerprint or record.finished_at is None:
            return _refusal("unknown_job")
        if record.swept or now - record.finished_at > settings.output_retention_days * DAY:
            return _refusal("expired")
        if (account := self._accounts.find(record.seq)) is None:
            return _refusal("unsupported")  # nothing ran
        hourly = settings.max_queries_per_hour
        if hourly and not self._accounts.admit(record.key, hourly, now):
            self._context.events.publish(BudgetSpent("hourly_queries"))
            return _refusal("rate_limit")
        left = self._accounts.spend(record.seq, len(query.queries), settings.max_query_budget)
        streams = _NOTHING if account.withheld else Output(self._ledger.folder(record)).streams()
        answers = self._answers(
            QueryAnswerer(account, streams, settings, self._model, self._senses), query.queries, left
        )
        return {"answers": answers, "budget_remaining": max(0, left - len(answers))}

    def progress(self, record: JobRecord, job: Job) -> list[str] | None:
        account = self._accounts.find(record.seq)
        view_filter = ViewFilter(account.view if account else job.result_policy.view, self._context.settings)
        if not view_filter.shows_text or (account and account.withheld):
            return None
        return last_lines(
            Output(self._ledger.folder(record)).streams(), view_filter, TAIL_LINES, growing=account is None
        )

    def sweep(self, now: float) -> None:
        self._accounts.sweep(now)

    def _answers(self, inquiry: QueryAnswerer, queries: list[Any], allowed: int) -> list[Members]:
        if len(queries) > allowed:
            self._context.events.publish(BudgetSpent("job_queries"))
        return inquiry.answers(queries, allowed)


def opening(db: Database, record: JobRecord) -> Members | None:
    """For the owner alone: what proves which output a salted digest stood for."""
    account = DisclosureRecords(db).find(record.seq)
    if account is None or account.salt is None:
        return None
    streams = _NOTHING if account.withheld else Output(Ledger(db).folder(record)).streams()
    matches = _salted_digest(account.salt, streams) == account.digest
    return {"output_digest": account.digest, "salt": account.salt, "method": _METHOD, "matches": matches}


def _output(view_filter: ViewFilter, run: Run, streams: tuple[Stream, Stream], settings: Settings) -> Members:
    withheld = streams is _NOTHING
    shown = members.streams(view_filter, streams, settings.max_output_bytes)
    if view_filter.view == "redacted":
        shown["redacted_families"] = sorted(view_filter.families)
    if view_filter.view == "summary":
        shown["result_class"] = "ok" if run.ending.exit_code == 0 and not withheld else "fail"
    if run.steps:
        shown["steps"] = members.steps(view_filter, run.steps, None if withheld else streams, settings.max_output_bytes)
    if run.files and view_filter.view != "attested":
        shown["outputs"] = [members.output_file(view_filter, file, withheld) for file in run.files]
    if run.refused_hosts and view_filter.shows_text and not withheld:
        shown["refused_hosts"] = [view_filter.text(host) for host in run.refused_hosts]
    return shown


def _confinement(watch: WatchReport) -> str:
    if watch.inconclusive:
        return "inconclusive"
    return {True: "confined", False: "violation_detected", None: "unconfigured"}[watch.confined]


def _plain_digest(result: Members) -> str:
    return hashlib.sha384((result["stdout"] + result["stderr"]).encode()).hexdigest()


def _salted_digest(salt: str, streams: tuple[Stream, Stream]) -> str:
    digest = hashlib.sha384(salt.encode())
    for stream in streams:
        for chunk in stream.read():
            digest.update(chunk)
    return digest.hexdigest()


def _attestation(answer: Members) -> Members:
    return {name: value for name, value in answer.items() if name not in ("op", "value")}


def _refusal(why: str) -> Members:
    return {"answers": [], "rejected": why}
