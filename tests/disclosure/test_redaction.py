import base64
import hashlib
import json
import random
import string
import uuid
from urllib.parse import quote, quote_plus

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from homing_pigeon.disclosure.redaction import REACH, Redactor, redactor_for
from tests.support.boxes import make_box

OWN = "pa55 w/rd+é&" + "k3Y?>~" * 9
REDACTOR = Redactor(own_secrets=frozenset({OWN}))


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


TOKENS = [
    ("aws_key", "AKIA" + noise(16, string.ascii_uppercase)),
    ("google_key", "AIza" + noise(35)),
    ("digitalocean_token", "dop_" + "v1_" + noise(64, "0123456789abcdef")),
    ("github_token", "ghp_" + noise(36)),
    ("github_token", "github_" + "pat_" + noise(22) + "_" + noise(59)),
    ("gitlab_token", "glpat-" + noise(20)),
    ("npm_token", "npm_" + noise(36)),
    ("pypi_token", "pypi-" + "AgEIcHlwaS5vcmc" + noise(70)),
    ("slack_token", "xoxb-" + "1234567890-" + noise(24)),
    ("telegram_token", "123456789" + ":AA" + noise(33)),
    ("anthropic_key", "sk-ant-" + "api03-" + noise(95)),
    ("openai_key", "sk-" + noise(48)),
    ("openai_key", "sk-proj-" + noise(120)),
    ("huggingface_token", "hf_" + noise(34)),
    ("stripe_key", "sk_" + "live_" + noise(24)),
    ("jwt", f"eyJ{noise(30)}.eyJ{noise(60)}.{noise(43)}"),
]
PEM, OPENSSH = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
PKCS8, TRADITIONAL = serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL
RSA, CURVE = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
KEYS = {
    name: key.private_bytes(PEM, form, serialization.NoEncryption()).decode()
    for name, key, form in [
        ("pkcs1", RSA, TRADITIONAL),
        ("pkcs8", RSA, PKCS8),
        ("sec1", CURVE, TRADITIONAL),
        ("pkcs8-ec", CURVE, PKCS8),
        ("ed25519", ed25519.Ed25519PrivateKey.generate(), PKCS8),
        ("openssh", ed25519.Ed25519PrivateKey.generate(), OPENSSH),
    ]
}
SHAPES = {
    "whole": "\n".join,
    "crlf": "\r\n".join,
    "one line": " ".join,
    "json": lambda lines: json.dumps({"private_key": "\n".join(lines)}),
    "json in json": lambda lines: json.dumps(json.dumps("\n".join(lines[:-1]))),
    "no begin": lambda lines: "\n".join(lines[1:]),
    "only the end": lambda lines: "\n".join(lines[-3:]),
    "no end": lambda lines: "\n".join(lines[:-1]),
    "body alone": lambda lines: "\n".join(lines[1:-1]),
    "logged": lambda lines: "\n".join(f"2031-01-01T10:00:00Z web-1 | {line}" for line in lines),
    "logged, no end": lambda lines: "\n".join(f"web-1 | {line}" for line in lines[:-1]),
}


@pytest.mark.parametrize(("family", "token"), TOKENS, ids=[family for family, _ in TOKENS])
def test_token_is_hidden_wherever_it_stands(family, token):
    for place in ("{}", "key={}\n", '"a\\n{}"', "\x1b[32m{}\x1b[0m", "héllo {}, ok"):
        assert REDACTOR.text(place.format(token)) == place.format(f"[REDACTED:{family}]")


@pytest.mark.parametrize(
    ("family", "place", "secret"),
    [
        ("url_password", "postgres://app:{}@db:5432/x", "p@ss:w0rd"),
        ("url_password", "redis://:{}@[::1]", "hunter2"),
        ("bearer_token", "curl -H 'Authorization: Bearer {}'", "abc123"),
        ("bearer_token", '{{"authorization": "token {}"}}', noise(40)),
        ("authorization", "> Proxy-Authorization: Basic {}\r\n", noise(22) + "=="),
        ("authorization", "X-Api-Key: {}", noise(30)),
        ("aws_key", "aws_secret_access_key = {}\n", noise(38) + "/+"),
        ("aws_key", '"SecretAccessKey": "{}",', noise(40)),
        ("azure_key", "AccountName=a;AccountKey={};", noise(86) + "=="),
        ("npm_token", "//npm.example/:_authToken={}", noise(24)),
    ],
)
def test_secret_known_by_its_surroundings_leaves_them_standing(family, place, secret):
    redacted = REDACTOR.text(place.format(secret))
    assert redacted == place.format(f"[REDACTED:{family}]")
    assert REDACTOR.is_clean(redacted)
    assert not REDACTOR.is_clean(place.format(secret))


def test_ordinary_text_is_left_alone():
    public = RSA.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    text = (
        f"commit {hashlib.sha1(b'a').hexdigest()} id {uuid.UUID(int=7**45)} sha256:{hashlib.sha256().hexdigest()}\n"
        f"task-{noise(40)} disk-usage-report-for-the-last-quarter git@example.org:me/app.git the bearer of bad news\n"
        f'http://localhost:8080/a@b https://example.org:443/@me {{"u":"http://h:1","m":"a@b.c"}}\n{public}'
        "401 Authorization Required. Authorization: denied\n"
    )
    assert REDACTOR.text(text) == text


@pytest.mark.parametrize("shape", SHAPES)
def test_no_line_of_a_private_key_survives(shape):
    for key in KEYS.values():
        lines = key.splitlines()
        redacted = REDACTOR.text(f"before it\n{SHAPES[shape](lines)}\nand after it\n")
        assert [line for line in lines[1:-1] if line in redacted] == []
        assert redacted.startswith("before it\n")
        assert redacted.endswith("\nand after it\n")


def test_key_file_encoded_once_more_is_hidden():
    encoded = base64.b64encode(KEYS["pkcs1"].encode()).decode()
    assert REDACTOR.text(f"client-key-data: {encoded}\nname: a") == "client-key-data: [REDACTED:private_key]\nname: a"


@pytest.mark.parametrize("spell", [str, quote, quote_plus, lambda text: json.dumps(text)[1:-1]])
def test_own_secret_is_hidden_however_it_is_escaped(spell):
    assert REDACTOR.text(f"<{spell(OWN)}>") == "<[REDACTED:runner_secret]>"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_own_secret_is_hidden_at_any_offset_in_base64(encode):
    for offset in range(60):
        redacted = REDACTOR.text(encode(b"\0" * offset + OWN.encode() + b"\0" * 9).decode())
        assert set(redacted.replace("[REDACTED:runner_secret]", "")) <= set("A=\n")


def test_settings_bring_the_owners_patterns_and_the_runners_secrets(tmp_path):
    box = make_box(tmp_path, redact_patterns_extra={"badge": r"^(badge)-\d+é?$", "nothing": "q*"})
    text = f"a\nbadge-42é\n{box.settings.shared_secret.get_secret_value()}"
    assert redactor_for(box.settings).text(text) == "a\n[REDACTED:badge]\n[REDACTED:runner_secret]"
    assert redactor_for(box.settings) is redactor_for(box.settings)


@settings(max_examples=40)
@given(
    st.sampled_from([*(token for _, token in TOKENS), *KEYS.values(), OWN, "https://me:hunter2@example.org"]),
    st.sampled_from([3 * REACH, 4 * REACH]),
    st.integers(0, 100),
    st.sampled_from([" ", "\n"]),
    st.sampled_from([512, 4096, 8 * REACH]),
)
def test_stream_gives_the_same_text_wherever_the_chunks_end(secret, edge, overhang, filler, chunk_size):
    before, after = filler * (edge - len(secret) * overhang // 100), filler * 2 * REACH
    data = (before + secret + after).encode()
    chunks = (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
    assert b"".join(REDACTOR.stream(chunks, set())).decode() == before + REDACTOR.text(secret) + after


def test_endless_secret_becomes_one_mark():
    chunks = [b"see Bearer ", *[noise(REACH).encode()] * 40, b" done"]
    assert b"".join(REDACTOR.stream(chunks, set())) == b"see Bearer [REDACTED:bearer_token] done"
