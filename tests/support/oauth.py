"""An OAuth service on loopback that is as strict as Google's and Microsoft's, with their HTTPS ways to send mail.

It holds clients to RFC 6749, PKCE (RFC 7636) and the device flow (RFC 8628). As Microsoft, it replaces the refresh
token at each use and issues a token for one service at a time.
"""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

CLIENT_ID = "loft-app"
CLIENT_SECRET = "-".join(["loft", "app", "key"])
GRAPH = "https://graph.microsoft.com/Mail.Send"


class Refusal(Exception):
    pass


class TokenServer:
    def __init__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.reset("google", "")

    def reset(self, name, address):
        self.name, self.address = name, address
        self.codes, self.access_tokens, self.refresh_tokens, self.consented = {}, {}, set(), set()
        self.sent, self.send_status, self.deny, self.pending_polls, self.lifetime = [], None, False, 1, 3600

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def app(self):
        secret = {"oauth_client_secret": CLIENT_SECRET} if self.name == "google" else {}
        return {
            "oauth_provider": self.name,
            "oauth_client_id": CLIENT_ID,
            "oauth_token_url": f"{self.url}/token",
        } | secret

    def signed_in(self):
        """Settings as a finished sign-in leaves them."""
        self.consented = None
        return self.app | {"auth": "oauth", "mailbox_password": "", "oauth_refresh_token": self._new_refresh_token()}

    def allows_mail(self, token):
        return token in self.access_tokens and GRAPH not in self.access_tokens[token]

    def authorize(self, query):
        assert (query["client_id"], query["response_type"]) == (CLIENT_ID, "code")
        assert query["code_challenge_method"] == "S256"
        assert urlsplit(query["redirect_uri"]).hostname in ("127.0.0.1", "localhost")
        answer = {"error": "access_denied"} if self.deny else {"code": self._new_code(query)}
        return f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}"

    def devicecode(self, form):
        if form["client_id"] != CLIENT_ID:
            raise Refusal("invalid_client")
        offer = {"user_code": "LOFT1234", "verification_uri": f"{self.url}/device", "expires_in": 900, "interval": 0}
        return offer | {"device_code": self._new_code(form)}

    def token(self, form):
        if form.get("client_id") != CLIENT_ID or form.get("client_secret") != self.app.get("oauth_client_secret"):
            raise Refusal("invalid_client")
        if form["grant_type"] == "refresh_token":
            return self._refresh(form)
        asked = self._redeem_code(form) if form["grant_type"] == "authorization_code" else self._redeem_device(form)
        self.consented |= set(asked["scope"].split())
        lasting = asked.get("access_type") == "offline" if self.name == "google" else "offline_access" in asked["scope"]
        return self._grant(asked["scope"]) | ({"refresh_token": self._new_refresh_token()} if lasting else {})

    def send(self, path, headers, body):
        token = headers["Authorization"].removeprefix("Bearer ")
        if token not in self.access_tokens or self.allows_mail(token) != (path == "/gmail"):
            return 401
        if self.send_status:
            return self.send_status
        if path == "/gmail":
            self.sent.append(base64.urlsafe_b64decode(json.loads(body)["raw"]))
            return 200
        assert headers["Content-Type"] == "text/plain"
        self.sent.append(base64.b64decode(body, validate=True))
        return 202

    def _redeem_code(self, form):
        asked = self.codes.pop(form["code"])
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if (proof, form["redirect_uri"]) != (asked["code_challenge"], asked["redirect_uri"]):
            raise Refusal("invalid_grant")
        return asked

    def _redeem_device(self, form):
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:device_code"
        self.pending_polls -= 1
        if self.pending_polls >= 0 or self.deny:
            raise Refusal("authorization_declined" if self.deny else "authorization_pending")
        return self.codes.pop(form["device_code"])

    def _refresh(self, form):
        agreed = self.consented is None or set(form["scope"].split()) <= self.consented
        if form["refresh_token"] not in self.refresh_tokens or not agreed:
            raise Refusal("invalid_grant")
        if self.name == "google":
            return self._grant(form["scope"])
        self.refresh_tokens.remove(form["refresh_token"])
        return self._grant(form["scope"]) | {"refresh_token": self._new_refresh_token()}

    def _grant(self, scope):
        if GRAPH in scope and "outlook.office.com" in scope:
            raise Refusal("invalid_scope")
        self.access_tokens[token := secrets.token_hex(16)] = scope
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}

    def _new_code(self, request):
        self.codes[code := secrets.token_hex(16)] = request
        return code

    def _new_refresh_token(self):
        self.refresh_tokens.add(token := secrets.token_hex(16))
        return token


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service, url = self.server.service, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/authorize":
            self._answer(302, {}, Location=service.authorize(query))
        elif service.allows_mail(query["token"]):  # Dovecot asks whose a token is
            self._answer(200, {"email": service.address})
        else:
            self._answer(401, {"error": "invalid_token"})

    def do_POST(self):
        service, body = self.server.service, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path in ("/gmail", "/graph"):
            self._answer(service.send(self.path, self.headers, body), {})
            return
        try:
            endpoint = {"/token": service.token, "/devicecode": service.devicecode}[self.path]
            self._answer(200, endpoint(dict(parse_qsl(body.decode()))))
        except Refusal as refusal:
            self._answer(400, {"error": str(refusal)})

    def _answer(self, status, members, **headers):
        body = json.dumps(members).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json", "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
