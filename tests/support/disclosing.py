"""Disclosure over output that a test wrote, with no process behind it."""

import json

from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.disclosure.service import Disclosure
from homing_pigeon.execution.output import Output, StreamWriter
from homing_pigeon.execution.run import Ending, Run
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.messages import Job, Query
from homing_pigeon.store.jobs import Ledger
from tests.support.boxes import make_box, receive_job


class DisclosingBox:
    def __init__(self, folder, senses=lambda _query: [], **settings):
        self.box = make_box(folder, **settings)
        self.disclosure = Disclosure(self.box, LocalModel(self.box, redactor_for), senses)
        self.ledger = Ledger(self.box.db)

    def start(self, stdout=b"", stderr=b"", **policy):
        self.record = receive_job(self.box, result_policy=policy)
        self.job = Job.model_validate(self.ledger.request(self.record))
        self.output = Output(self.ledger.folder(self.record))
        self.output.folder.mkdir(parents=True)
        for name, content in (("stdout", stdout), ("stderr", stderr)):
            writer = StreamWriter(self.output.folder, name, self.box.settings.max_retained_bytes // 2)
            for chunk in [content] if isinstance(content, bytes) else content:
                writer.write(chunk)
            writer.close()

    def result(self, stdout=b"", stderr=b"", *, ending=None, findings=None, run=None, **policy):
        self.start(stdout, stderr, **policy)
        ran = Run(ending or Ending(0, 0.25), self.output, **run or {})
        self.outcome = self.disclosure.conclude(self.record, self.job.result_policy, ran, findings or Findings())
        self.ledger.finish(self.record, "ok", None, ran.ending.exit_code, json.dumps(self.outcome.dump()))
        return self.resend()

    def resend(self):
        """The latest job's result, rendered from what is stored."""
        principal = self.box.principals.find(self.record.key)
        return self.disclosure.result(principal, JobOutcome.load(self.ledger.result(self.record)))

    def rejection(self, reason, findings=None, view="full"):
        outcome = JobOutcome("id", "exec", "0" * 96, Ending(-2, 0, detail=reason), view, findings or Findings())
        return self.disclosure.result(self.box.principals.find(self.box.principals.all()[0].id), outcome)

    def answer(self, query, stdout=b"", stderr=b"", **options):
        return self.result(stdout, stderr, queries=[query], **options)["answers"][0]

    def follow_up(self, *queries, key=None):
        """Send a follow-up query about the latest job."""
        query = Query(query_id="q", job_id=self.record.job_id, queries=list(queries))
        return self.disclosure.follow_up(key or self.record.key, query)

    def progress(self):
        return self.disclosure.progress(self.record, self.job.result_policy)
