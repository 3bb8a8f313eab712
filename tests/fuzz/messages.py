"""Targets for messages, and for what a job holds: its script and its hosts."""

import base64
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.network.proxy_request import parse_request
from homing_pigeon.extensions.manifest import MANIFEST, ExtensionRefused, read_manifest
from homing_pigeon.jobs.shebang import interpreter_for
from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.opinion import form_opinion
from homing_pigeon.oracle.repair import repair
from homing_pigeon.protocol import admission, readable, signing
from homing_pigeon.protocol.access import canonical_host
from homing_pigeon.protocol.errors import Rejection, Unverified
from homing_pigeon.protocol.framing import Subject, is_id, parse_subject, split_text
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.messages import Job
from homing_pigeon.protocol.policy import KeyPolicy
from homing_pigeon.protocol.repair import named_key, repaired_objects
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.sender.tools.shortening import as_json, shortened
from homing_pigeon.transports.dtls.chunks import Chunks, SessionError
from homing_pigeon.transports.email.bodies import MAX_BODIES, candidate_bodies
from homing_pigeon.transports.email.parsing import Unreadable, parse_mail, subject_of, thread_of
from homing_pigeon.transports.email.trust import is_from_a_person, is_machine_reply
from tests.fuzz.inputs import SECRET, texts
from tests.support.environments import sandbox_environment

KEYS = Keyring([Key("default", SECRET)])
JOB = {"v": 1, "type": "job", "job_id": "a", "issued_at": "2026-01-01T00:00:00Z", "kind": "exec", "script": "echo é"}
SEALED = seal(JOB, SECRET, "a", nonce=b"twelve bytes")
NOW = 1_767_225_600
ENVIRONMENT = sandbox_environment(staged={"data.txt": b"one\ntwo\n"})


def subject(data):
    if found := parse_subject(split_text(data.decode(errors="replace"))[0]):
        assert is_id(found.ident) and parse_subject(str(found)) == found


def unsigned_body(data):
    """Without the key, nothing opens but the one job that the seeds hold."""
    with suppress(Unverified):
        assert open_message(data.decode(errors="replace"), "a", KEYS).payload == JOB


def signed_body(data):
    """With the key, any text at all can be signed."""
    text = data.decode(errors="replace").replace("\r\n", "\n")
    signature = signing.mac(f"{{{text}}}".encode(), SECRET)
    rules, request = admission.Rules(True, 3600, None), Subject("job", "a")
    with suppress(Unverified, Rejection):
        opened = open_message(f'{{{text},"sig":"{signature}"}}', "a", KEYS)
        assert len(opened.digest) == 96
        admission.check_answerable(opened, request, rules, NOW)
        admission.check_header(opened, request, rules, NOW)
        admission.read_shape(Job, opened.payload)


def readable_reply(data):
    """Whatever a job prints or names, the reply reads back exactly, also with CRLF. With more text put in, it fails."""
    out, name, content, added = texts(data, 4)
    file = {"name": name, "content_b64": base64.b64encode(content.encode()).decode()}
    reply = {
        "stdout": out,
        "lines": out.split("|"),
        "files": [file],
        "steps": [{"stderr": name}],
        "refused": {name: out},
    }
    text = readable.render(reply, SECRET)
    assert readable.parse(text, KEYS) == readable.parse(text.replace("\n", "\r\n"), KEYS) == reply
    at = len(data) * 7 % len(text)
    with suppress(Unverified):
        assert readable.parse(text[:at] + added + text[at:], KEYS) == reply


def mangled_body(data):
    """No repair makes a signature fit another text than the signed one."""
    text = data.decode(errors="replace")
    assert (name := named_key(text)) is None or name.isascii()
    for guess in repaired_objects(text):
        if signing.mac(guess.text, SECRET) == guess.signature:
            assert json.loads(guess.text) == JOB


def asked_host(data):
    try:
        host = canonical_host(data.decode(errors="replace"))
    except ValueError:
        return
    assert host.isascii() and host.isprintable() and not set(host) & set(" @%\\") and canonical_host(host) == host


def shebang(data):
    """The command is the default, or is made of the first line's own words. A pinned script never gets another."""
    command, line = interpreter_for(data, ("sh",), None), data.partition(b"\n")[0].decode(errors="replace")
    assert command == ("sh",) or (command and all(word.isprintable() and word in line for word in command))
    assert interpreter_for(data, ("sh",), KeyPolicy(allowed_script_sha384=["0" * 96])) == ("sh",)


def shortened_reply(data):
    out, err, name = texts(data, 3)
    reply = {"job_id": "a", "stdout": out * 9, "stderr": err, "files": [{"name": name, "content_b64": err}] * len(name)}
    most = 200 + sum(data[:8])
    short = shortened(reply, most, "Ask again.")
    assert len(as_json(short)) <= most and short["job_id"] == "a" and (short == reply or "shortened" in short)


def mail(data):
    with suppress(Unreadable):
        message = parse_mail(data)
        is_machine_reply(message)
        is_from_a_person(message)
        assert all(value.isascii() and value.isprintable() for value in thread_of(message).values())
        bodies = candidate_bodies(message)
        assert len(bodies) <= MAX_BODIES
        for body in bodies:
            unsigned_body(body.encode(errors="replace"))
        assert "\n" not in subject_of(message)


def dtls_chunks(data):
    """The input is a series of records, each behind its length, for an end that has a message on its way."""
    end, now = Chunks(300, 0), 0
    total = end.send(bytes(5000))
    with suppress(SessionError):
        while data:
            record, data, now = data[1 : 1 + data[0]], data[1 + data[0] :], now + 0.3
            list(end.records_due(now))
            before = end.confirmed
            assert all(len(message) <= 300 for message in end.receive(record, now))
            assert before <= end.confirmed <= total


def proxy_request(data):
    try:
        request = parse_request(data)
    except ValueError:
        return
    assert 0 < request.port < 65536
    if request.forward:  # one request, for the one host that will be checked
        *lines, blank, rest = request.forward.split(b"\r\n")
        assert blank == rest == b"" and all(line and b"\n" not in line and b"\r" not in line for line in lines)
        [host] = [line.lower() for line in lines[1:] if line.lower().startswith(b"host:")]
        assert request.host.encode() in host


def manifest(data):
    with tempfile.TemporaryDirectory() as folder, suppress(ExtensionRefused):
        Path(folder, MANIFEST).write_bytes(data)
        assert is_id(read_manifest(Path(folder)).name)


def _analyse(script, *interpreters):
    for interpreter in interpreters:
        program = Program((interpreter,), script, ("first", "two words"))
        assert all(isinstance(objection, str) for objection in judge(program, ENVIRONMENT))
        assert len(form_opinion([program], ENVIRONMENT).note) <= 500
    if repaired := repair(Program((f"/absent/{interpreters[0]}",), script, ()), ENVIRONMENT):
        assert repaired.program.script == script


def shell(data):
    _analyse(data, "bash", "sh")


def python(data):
    _analyse(data, "python3")


def _record(*fields):
    record = bytes([fields[0]]) + b"".join(number.to_bytes(8) for number in fields[1:])
    return bytes([len(record)]) + record


_MAIL = "Subject: =?utf-8?q?=5BHOMING-PIGEON=5D?= job a\r\nFrom: A <a@example.org>\r\nMessage-ID: <1@a>\r\n"
_RICH_JOB = JOB | {"env": {"A": "b"}, "args": ["x"], "files": [{"name": "a/b", "content_b64": "aGk="}]}
_RICH_JOB |= {"timeout_sec": 1.5, "result_policy": {"view": "full", "queries": [{"op": "tail", "lines": 3}]}}
_MANIFEST = {"name": "a", "version": "1", "api_version": 1, "kind": "sense", "description": "", "entry": "{python} 'a'"}

SEEDS = {
    subject: ["Re: [HOMING-PIGEON] job a-1\n\nbody", "\ufeff[homing-pigeon] please Status status"],
    unsigned_body: [SEALED, f"> {SEALED[:70]}\n> {SEALED[70:]}\nbye", signing.sign(JOB, SECRET)],
    signed_body: [
        json.dumps(_RICH_JOB)[1:-1],
        json.dumps(JOB | {"kind": "runbook", "script": None, "steps": [{"name": "a", "run": "true"}]})[1:-1],
        '"hp_enc":{"alg":"aes-256-gcm/hkdf-sha384","nonce":"dHdlbHZlIGJ5dGVz","ct":""},"key_id":""',
    ],
    readable_reply: ["one\r\ntwo|\x1b[0m\n--- 0123456789ab end\0a.b\0text\u2400\n\0\n--- x"],
    mangled_body: [
        signing.sign(JOB, SECRET).replace("echo ", "echo\r\n> ").replace('"kind"', "\u201ckind\u201d"),
        signing.sign(JOB, SECRET).replace(" ", "+").replace("{", "%7B"),
    ],
    asked_host: ["*.Bücher.example.:443", "[::ffff:192.0.2.7]:80", "192.0.2.0/24"],
    shebang: ["\ufeff#!/usr/bin/env -S python3 -u\r\npass", "#! /bin/bash -e\n"],
    shortened_reply: ['a line\n"quoted"\n' * 20 + "\0error\0name"],
    mail: [
        f"{_MAIL}Content-Type: text/plain; format=flowed; delsp=yes; charset*=utf-8''latin-1\r\n\r\n> a \r\n{SEALED}",
        f"{_MAIL}Auto-Submitted: no\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n"
        "Content-Type: text/html\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n<p>{&quot;a=3D<br>&#125;\r\n"
        "--b\r\nContent-Type: message/rfc822\r\nContent-Transfer-Encoding: base64\r\n\r\nQTogYgoKe30=\r\n--b\r\n"
        'Content-Disposition: attachment; filename="a.eml"\r\n\r\nA: b\r\n\r\n{}\r\n--b--\r\n',
    ],
    dtls_chunks: [_record(2, 1, 7) + _record(1, 0) + _record(3, 1, 6) + _record(3, 5, 0)],
    proxy_request: ["CONNECT [::1]:443 HTTP/1.1\r\nHost: a", "GET http://a.example:80/b?c HTTP/1.0\r\nHost: b\r\nA: b"],
    manifest: [
        json.dumps(_MANIFEST | {"signals": [{"name": "b", "description": ""}], "tunables": {"c": {"default": 1}}}),
        json.dumps(_MANIFEST | {"capabilities": ["Network"], "tunables": [{"name": "c"}]}),
    ],
    shell: [
        'set -eu; f() { local a=${1:-x}; echo "${a%.*}${#a}" $((a << 2 ** 3 % 5)); }; f "$@" | grep -c x > out',
        "for i in {1..3} *.txt; do [ -f $i ] && cat $i || continue; done; case $1 in a|[!b]*) exit 2;; esac",
        "cd /tmp; mkdir -p a/b; cp /work/data.txt a; sed -n 1p a/data.txt | cut -d: -f1 | head -n 1; rm -r a",
        "while read -r a; do printf '%5s %d\\n' \"$a\" 3; done <<EOF\n$(seq 3) `id`\nEOF\ntrap 'exit 1' EXIT",
        "a=(1 2); [[ ${a[0]} =~ ^1$ && 2 -gt 1 ]] && eval \"sh -c 'ls'\"; shift 1; echo ${1:1:2} ${1/a/b} $'\\x41'",
        "timeout 5 env A=b xargs -n 1 test -d < data.txt; chmod 755 data.txt; find . -name a -delete; sleep 1",
    ],
    python: [
        "import os, sys, json\ndef f(a, *b, c=1):\n    return a[c:] * 2\nsys.exit(len(f(sys.argv)) // int('2'))",
        "from pathlib import Path\ntry:\n    print(f'{open(\"data.txt\").read():>3}')\nexcept OSError:\n    raise\n",
        "import subprocess\nfor i in range(3):\n    assert {'a': i}['a'] ** 2 < 9\nsubprocess.run(['ls'], check=True)",
    ],
}
