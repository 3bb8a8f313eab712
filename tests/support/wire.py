"""Talking to a runner's folders with messages that the client would never build."""

import time
import uuid

from homing_pigeon.atomic import write_atomically
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.framing import parse_subject, split_text
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.sealing import open_message, seal
from tests.support.boxes import wait_for


def job(script="true", age=0, **members):
    header = {"v": 1, "type": "job", "job_id": str(uuid.uuid4()), "issued_at": format_time(time.time() - age)}
    return header | {"kind": "exec", "script": script} | members


def drop(runner, subject, body):
    (runner.state / "inbox").mkdir(parents=True, exist_ok=True)
    write_atomically(runner.state / "inbox" / f"{uuid.uuid4()}.txt", f"[HOMING-PIGEON] {subject}\n\n{body}\n".encode())


def post(runner, payload, verb="job", ident=None):
    ident = ident or payload["job_id"]
    drop(runner, f"{verb} {ident}", seal(payload, runner.config["shared_secret"], ident))
    return ident


def replies(runner, ident, verb="result"):
    keys = Keyring([Key("default", runner.config["shared_secret"])])
    paths = sorted((runner.state / "outbox").glob(f"{ident}.result*.txt"), key=lambda path: (len(path.name), path))
    texts = [split_text(path.read_text()) for path in paths]
    return [open_message(body, ident, keys).payload for line, body in texts if parse_subject(line).verb == verb]


def reply(runner, ident, verb="result", number=1):
    return wait_for(lambda: replies(runner, ident, verb)[number - 1 :], f"{verb} {ident}\n{runner.log}")[0]


def settle(runner):
    """Return once all that was posted earlier has been taken and answered."""
    assert runner.run("true")["exit_code"] == 0
