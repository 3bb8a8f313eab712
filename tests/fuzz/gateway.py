"""Targets for what strangers and the box send to the gateway. Its app is called directly, with no socket."""

import asyncio
import json
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch
from urllib.parse import unquote, urlencode, urlsplit

from pydantic import AnyUrl, ValidationError

from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import load_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.execution.network.download import DownloadError
from homing_pigeon.gateway import clients, queue, server
from homing_pigeon.gateway.addresses import RedirectPolicy
from homing_pigeon.gateway.config import GatewayOptions
from homing_pigeon.gateway.state import open_database, open_sign_ins
from homing_pigeon.protocol.framing import parse_subject, split_text
from tests.fuzz.inputs import SECRET, fields, scratch

ORIGIN, CALLBACK = "https://gateway.example", "http://localhost:1/back"
_FORM = b"application/x-www-form-urlencoded"
_held = ExitStack()


@cache
def _gateway():
    """The app and its two databases. The client `known` has registered, and nobody is let in."""
    folder = scratch("gateway")
    write_config(folder / "web.json", {"base_dir": str(folder), "transports": ["file"], "shared_secret": new_secret()})
    options = GatewayOptions(ORIGIN, "127.0.0.1", 1, folder, RedirectPolicy(), None, serve_queue=True)
    sign_ins = _held.enter_context(open_sign_ins(folder))
    waiting = _held.enter_context(open_database(folder / "queue.db", queue.QUEUE_SCHEMA))
    for db in (sign_ins, waiting):
        db.execute("PRAGMA synchronous = OFF")
    (served := queue.QueueServer(waiting, "token", 2000)).stop_waiting()
    return server._build_app(load_settings(folder / "web.json"), options, sign_ins, served), sign_ins, waiting


def _ask(method, target, body=b"", **headers):
    """The status, headers and body of the answer. A fault in the app is raised."""
    path, _, query = bytes(byte for byte in target if 32 < byte < 127).partition(b"?")  # as HTTP allows
    values = {
        name.replace("_", "-").encode(): bytes(byte for byte in text if byte > 31) for name, text in headers.items()
    }
    scope = {"type": "http", "method": method, "path": unquote(path.decode()), "query_string": query}
    scope |= {"scheme": "https", "headers": [(b"host", b"gateway.example"), *values.items()]}
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    with patch.object(clients, "download", side_effect=DownloadError("nothing is fetched")):
        asyncio.run(_gateway()[0](scope, receive, send))
    assert sent[0]["status"] < 500
    return sent[0]["status"], dict(sent[0]["headers"]), b"".join(part.get("body", b"") for part in sent[1:])


def sign_in_request(data):
    """Without the pairing code nobody gets in, and no browser is sent to an address that is not allowed."""
    target, body, content_type, authorization = fields(data, 4)
    _, sign_ins, _ = _gateway()
    clients.ClientRegistry(sign_ins, RedirectPolicy(), ())._save("known", "Known", [AnyUrl(CALLBACK)], SECRET)
    headers = {"content_type": content_type or _FORM, "authorization": authorization}
    with patch.object(clients.ClientRegistry, "_count_arrival"):
        status, answer, text = _ask("POST" if body else "GET", b"/" + target, body, **headers)
    assert b"hpa_" not in text.replace(data, b"") or b"hpa_" in data
    assert not sign_ins.execute("SELECT * FROM grants").fetchall() and not (target.startswith(b"mcp") and status < 400)
    if location := answer.get(b"location", b"").decode():
        assert urlsplit(location).hostname in ("gateway.example", "localhost")


def queue_request(data):
    """The queue keeps only messages, gives them back as they came, and serves nobody without its token."""
    target, body = fields(data, 2)
    method, waiting = "POST" if body else "GET", _gateway()[2]
    with waiting:
        waiting.execute("DELETE FROM jobs")
    assert _ask(method, b"/queue/" + target, body, authorization=b"Bearer toke")[0] >= 400
    status, _, _ = _ask(method, b"/queue/" + target, body, authorization=b"Bearer token")
    for job in (jobs := json.loads(_ask("GET", b"/queue/jobs", authorization=b"Bearer token")[2])["jobs"]):
        assert job["envelope"] == body.decode(errors="replace") and parse_subject(split_text(job["envelope"])[0])
    assert not jobs or status == 202


def redirect_address(data):
    """Python's own parser must find an allowed host in every address that passes."""
    try:
        url = AnyUrl(data.decode(errors="replace"))
    except ValidationError:
        return
    if RedirectPolicy(["https://own.example/a/*"]).allows(url):
        parts = urlsplit(str(url))
        assert parts.hostname in (
            "127.0.0.1",
            "localhost",
            "::1",
            "claude.ai",
            "claude.com",
            "chatgpt.com",
            "own.example",
        )
        assert parts.hostname != "own.example" or (parts.path.startswith("/a/") and "/../" not in parts.path)


_AUTHORIZE = {"client_id": "known", "redirect_uri": CALLBACK, "response_type": "code", "code_challenge": "a" * 43}
_CLIENT = f"client_id=known&client_secret={SECRET}"
SEEDS = {
    sign_in_request: [
        f"authorize?{urlencode(_AUTHORIZE)}&code_challenge_method=S256&state=a&scope=b&resource={ORIGIN}/mcp",
        "authorize?client_id=https://client.example/a.json",
        f'register\0{{"client_name": "a", "redirect_uris": ["{CALLBACK}"], "scope": "a"}}\0application/json',
        f"token\0grant_type=authorization_code&code=a&code_verifier=b&{_CLIENT}",
        "token\0grant_type=refresh_token&refresh_token=a.b&client_id=known\0\0Basic a25vd246YQ==",
        'revoke\0--b\r\nContent-Disposition: form-data; name="client_id"; filename="a"\r\n\r\nknown\r\n--b--\r\n'
        "\0multipart/form-data; boundary=b",
        f"revoke\0token=a&{_CLIENT}",
        "consent\0request=e30.00&code=AAAA",
        "mcp\0{}\0application/json\0Bearer a",
    ],
    queue_request: [
        "jobs\0[HOMING-PIGEON] job a\n\nbody",
        "results\0[HOMING-PIGEON] result a\n\nbody",
        "jobs?max=1e2&wait=0.5",
        "results?id=a&after=1",
        "jobs/1/ack\0 ",
    ],
    redirect_address: ["https://own.example/a/%2e./b", "http://a@127.1:80\\@b/#", "https://chatgpt.com/a?b"],
}
