"""A real gateway in its own process, a real TLS proxy for it, and a hosted assistant's side of the sign-in."""

import base64
import hashlib
import html
import json
import os
import re
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qsl, urlsplit

import requests
import trustme

from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import load_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.gateway.grants import GrantStore
from homing_pigeon.gateway.pairing import new_pairing_code
from homing_pigeon.gateway.state import open_sign_ins
from homing_pigeon.sender.sender_config import client_config
from tests.support.boxes import wait_for
from tests.support.runners import PIGEON, Runner, free_port

CALLBACK = "http://127.0.0.1:1/callback"  # never fetched
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Gateway:
    def __init__(self, folder, config, *flags, url=None, env=None):
        folder.mkdir(exist_ok=True)
        self.port, self.state, self.log_file = free_port(), folder / "state", folder / "log"
        self.config_file, self.flags, self.env = folder / "web.json", flags, env or {}
        self.local = f"http://127.0.0.1:{self.port}"
        self.url = url or self.local
        self.http = requests.Session()
        self.http.trust_env = False
        write_config(self.config_file, config)

    def start(self):
        line = [*PIGEON, "gateway", "run", "--config", self.config_file, "--state-dir", self.state, *self.flags]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*line, "--port", str(self.port), "--url", self.url], stdout=log, stderr=log, env=os.environ | self.env
            )
        wait_for(lambda: listening(self.port) or self.process.poll() is not None, "the gateway", 60)
        assert self.process.poll() is None, self.log
        self.http.get(f"{self.local}/healthz", timeout=60).raise_for_status()
        return self

    def stop(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(20)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self.log_file.read_text()

    def pair(self):
        return new_pairing_code(self.state)

    def token(self):
        with open_sign_ins(self.state) as db:
            return GrantStore(db).add_bearer_token(f"test-{secrets.token_hex(4)}", None)

    def sql(self, statement):
        """For moving stored times into the past, and for counting rows."""
        with open_sign_ins(self.state) as db, db:
            return db.execute(statement).fetchall()

    def get(self, path, **options):
        return self.http.get(self.local + path, allow_redirects=False, timeout=60, **options)

    def post(self, path, data=None, **options):
        return self.http.post(self.local + path, data, allow_redirects=False, timeout=60, **options)

    def mcp(self, token, method="initialize", params=HELLO, number=1, **headers):
        headers |= {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": number} if number else {})
        return self.post("/mcp", json=message, headers=headers)

    def open_session(self, token):
        greeting = self.mcp(token)
        greeting.raise_for_status()
        headers = {"Mcp-Session-Id": greeting.headers["Mcp-Session-Id"], "Mcp-Protocol-Version": "2025-06-18"}
        self.mcp(token, "notifications/initialized", {}, None, **headers).raise_for_status()
        return headers

    def run(self, token, script, session=None):
        """The tool's result, as text."""
        call = {"name": "run_script", "arguments": {"script": script}}
        answer = self.mcp(token, "tools/call", call, **(session or self.open_session(token)))
        answer.raise_for_status()
        return json.dumps(json.loads(re.findall(r"^data: (.+)", answer.text, re.M)[-1])["result"])

    def register(self, **metadata):
        client = {"client_name": "Test", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        return self.post("/register", json=client | metadata)

    def consent(self, address, code):
        """Do what the owner's browser does with an authorization address. Returns the gateway's last answer."""
        page = self.get(address.removeprefix(self.url))
        page = self.get(page.headers["Location"].removeprefix(self.url))
        signed = html.unescape(re.search(r'name="request" value="(.*?)"', page.text)[1])
        return self.post("/consent", {"request": signed, "code": code}, headers={"Origin": self.url})


class SignIn:
    """One attempt to sign in, step by step."""

    def __init__(self, gateway, client_id=None, **query):
        self.gateway, self.verifier = gateway, secrets.token_urlsafe(48)
        self.client_id = client_id or gateway.register().json()["client_id"]
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        self.query = {
            "client_id": self.client_id,
            "redirect_uri": CALLBACK,
            "resource": f"{gateway.url}/mcp",
            "response_type": "code",
            "state": "a state & more",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        } | query
        self.address = requests.Request("GET", f"{gateway.url}/authorize", params=self.query).prepare().url

    def authorize(self):
        return self.gateway.get("/authorize", params=self.query)

    def page(self):
        return self.gateway.get(self.authorize().headers["Location"].removeprefix(self.gateway.url))

    def type(self, code):
        """Whether the code was taken."""
        self.answer = self.gateway.consent(self.address, code)
        self.code = returned(self.answer).get("code")
        return self.code is not None

    def exchange(self, auth=None, **changes):
        request = {"grant_type": "authorization_code", "code": self.code, "code_verifier": self.verifier}
        request |= {name: self.query[name] for name in ("client_id", "redirect_uri", "resource")}
        return self.gateway.post("/token", request | changes, auth=auth)

    def finish(self):
        assert self.type(self.gateway.pair())
        return self.exchange().json()

    def refresh(self, token, **changes):
        request = {"grant_type": "refresh_token", "refresh_token": token, "client_id": self.client_id}
        return self.gateway.post("/token", request | changes)


def returned(answer):
    """What a redirect tells the client."""
    return dict(parse_qsl(urlsplit(answer.headers.get("Location", "")).query))


@contextmanager
def box_with_key(folder, **settings):
    """A running box with the key `web`, and that key's own config."""
    runner = Runner(folder, additional_secrets={"web": new_secret()}, **settings)
    try:
        box = load_settings(runner.start().config_file)
        yield runner, client_config(box, box.keyring.find("web"))
    finally:
        runner.stop()


@contextmanager
def caddy(folder, port, site):
    (folder / "Caddyfile").write_text(f"{{\n admin off\n auto_https off\n}}\n{site}\n")
    with ExitStack() as stack:
        log = stack.enter_context((folder / "caddy.log").open("w"))
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        process = stack.enter_context(subprocess.Popen(["caddy", "run"], cwd=folder, env=environment, stderr=log))
        stack.callback(process.kill)
        wait_for(lambda: listening(port), "caddy")
        yield


def tls_proxy(folder, port, upstream_port, ca_file):
    """Caddy on https://localhost:PORT, under a private authority that is added to `ca_file`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file, append=True)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    rules = f"bind 127.0.0.1\n tls site.pem site.pem\n reverse_proxy 127.0.0.1:{upstream_port}"
    return caddy(folder, port, f"https://localhost:{port} {{\n {rules}\n}}")
