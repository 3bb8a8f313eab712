"""Targets for redaction, and for the proxy's work on a connection to a secret's host."""

import base64
import gzip
from contextlib import suppress

import h11

from homing_pigeon.config.job_secrets import JobSecret
from homing_pigeon.disclosure.redaction import MARK
from homing_pigeon.execution.network import interception
from homing_pigeon.execution.network.echoes import EchoMask, UnreadableBody, echo_spellings, inflated
from homing_pigeon.execution.network.injection import SecretInjector
from homing_pigeon.execution.network.variables import placeholder
from tests.fuzz.inputs import fields, in_pieces
from tests.support.file_tools import REDACTOR, TOKEN

VALUE = "s3c/ret+v"
_SECRETS = {"API": JobSecret(value=VALUE, hosts=["api.example"])}


def redaction(data):
    """All but the secrets stays, lines keep their numbers, and no text around a token's line uncovers it."""
    before, after = fields(data, 2)
    text = b"%s\n\n%s\n\n%s" % (before, TOKEN.encode(), after)
    spans, shown = REDACTOR.find(text), b"".join(REDACTOR.stream([text], set(), keep_lines=True))
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
    assert edges == sorted(edges) and shown.count(b"\n") == text.count(b"\n")
    assert any(span.start <= len(before) + 2 and len(before) + 2 + len(TOKEN) <= span.end for span in spans)
    assert len(MARK.findall(shown)) >= len(spans)
    assert all(text[start:end] in shown for start, end in zip(edges[::2], edges[1::2], strict=True))


def echoes(data):
    """However a body is cut or compressed, it keeps its length and no spelling of the secret is left."""
    sizes, body = fields(data, 2)
    mask = EchoMask(spellings := echo_spellings(VALUE))
    masked = mask.whole(body)
    assert len(masked) == len(body) and not any(spelling.lower() in masked.lower() for spelling in spellings)
    assert b"".join(mask.stream(in_pieces(body, sizes))) == masked
    assert b"".join(inflated(in_pieces(gzip.compress(body[:9]) + gzip.compress(body[9:]), sizes))) == body
    with suppress(UnreadableBody):
        assert b"".join(inflated(in_pieces(body, sizes))) == b"".join(inflated([body]))


class _RecordedTls:
    """Stands in for a TLS socket whose peer says this much, and hangs up."""

    def __init__(self, said):
        self._said, self.got = [said], b""

    def recv(self, _size):
        return self._said.pop() if self._said else b""

    def sendall(self, data):
        self.got += data

    def pending(self):
        return True

    def do_handshake(self, *_):
        pass

    settimeout = unwrap = do_handshake


def _converse(request, response, host):
    job, server = _RecordedTls(request), _RecordedTls(response)
    peers = interception._HttpPeer(job, h11.SERVER), interception._HttpPeer(server, h11.CLIENT)
    with suppress(OSError):
        interception._Conversation(*peers, host, 443, SecretInjector(_SECRETS, lambda: _SECRETS, bool)).run()
    return job.got, server.got


def intercepted_http(data):
    """The job never sees the value, another host never gets it, and the server is asked only for its own name."""
    request, response = fields(data, 2)
    to_job, to_server = _converse(request, response, "api.example")
    if VALUE.encode() not in request:
        assert VALUE.encode() not in to_job
        assert VALUE.encode() not in _converse(request, response, "other.example")[1]
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(to_server)
    if to_server:
        assert dict(reader.next_event().headers)[b"host"] == b"api.example"


_BASIC = base64.b64encode(f"a:{placeholder('API')}".encode()).decode()
_ASSIGNED = "Xy7" + "kQ2mZ9pL4vB8nR1t"
SEEDS = {
    redaction: [
        f'export DB_PASSWORD="{_ASSIGNED}"\napi_key: {_ASSIGNED}\n\x1b[1m--token {_ASSIGNED}\0https://a:{_ASSIGNED}@b/',
        f"-----BEGIN RSA PRIVATE KEY-----\n{_ASSIGNED * 4}\n\0- name: SECRET\n  value: {_ASSIGNED}\nkey:key:key:",
        f"Authorization: Bearer {_ASSIGNED}\n{_ASSIGNED}\0machine a login b password {_ASSIGNED}",
    ],
    echoes: [
        f"\x05\x03\x07\0a {VALUE}\n{VALUE.upper()}{VALUE.encode().hex()} s3c%2Fret%2Bv",
        b"\1\0" + gzip.compress(b"a"),
    ],
    intercepted_http: [
        f"POST /a HTTP/1.1\r\nHost: b\r\nX-Key: {placeholder('API')}\r\nExpect: 100-continue\r\n"
        "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n\0HTTP/1.1 100 Go\r\n\r\n"
        f"HTTP/1.1 200 {VALUE}\r\nEcho: {VALUE}\r\n"
        "Transfer-Encoding: chunked\r\n\r\n3\r\ns3c\r\n6\r\n/ret+v\r\n0\r\n\r\n",
        f"GET / HTTP/1.0\r\nAuthorization: Basic {_BASIC}\r\n\r\n\0".encode()
        + b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
        + gzip.compress(VALUE.encode(), mtime=0),
    ],
}
