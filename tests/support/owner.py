"""Jobs in the states that paging and chat care about, and a webhook to be paged on."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

from homing_pigeon.disclosure.findings import Findings, Objection
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.output import StreamWriter
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.store.jobs import Ledger
from tests.support.boxes import receive_job

AWS_KEY = "AKIA" + "Q7RT2MXV" + "9LKD4WZP"


def spec_for(box, script="echo hello", args=(), **changes):
    payload = {"job_id": "any", "kind": "exec", "script": ""}
    program = Program(("sh",), script if isinstance(script, bytes) else script.encode(), args)
    return replace(resolve(payload, box.principals.all()[0], box.settings), **{"programs": (program,)} | changes)


def hold_job(box, script="echo hello", objections=(), prediction=None, **changes):
    record = receive_job(box)
    findings = Findings(tuple(map(Objection, objections)), prediction)
    Approvals(box).hold(record, spec_for(box, script, **changes), findings)
    return record


def finish_job(box, script, outcome="ok", *, exit_code=0, stderr="", at=None, **members):
    ledger, record = Ledger(box.db), receive_job(box, script, **members)
    ledger.start(record)
    ledger.folder(record).mkdir(parents=True)
    writer = StreamWriter(ledger.folder(record), "stderr", 100_000)
    writer.write(stderr.encode())
    writer.close()
    ledger.finish(record, outcome, None, exit_code, json.dumps({"exit_code": exit_code, "stderr": stderr}))
    if at:
        box.db.execute("UPDATE jobs SET started_at = ?, finished_at = ? WHERE seq = ?", (at, at + 1, record.seq))
    return record.job_id


class Webhook(HTTPServer):
    """Takes what Apprise posts for a `json://` URL."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.status = [], 200
        self.url = f"json://127.0.0.1:{self.server_port}/hush-hush"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        page, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        if status == 200:
            self.server.pages.append(page["message"])
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
