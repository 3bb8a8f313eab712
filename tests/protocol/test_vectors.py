"""The vectors in PROTOCOL.md, against our code and against the document's own steps."""

import base64
import hashlib
import hmac
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import sign

PAGE = (Path(__file__).parents[2] / "PROTOCOL.md").read_text(encoding="utf-8")
VECTORS = dict(line.split(maxsplit=1) for line in PAGE.rpartition("```text\n")[2].partition("```")[0].splitlines())
SECRET, JOB, NONCE = VECTORS["secret"], json.loads(VECTORS["text"]), bytes.fromhex(VECTORS["nonce"])


def test_signing():
    mac = hmac.new(SECRET.encode(), VECTORS["text"].encode(), "sha384").hexdigest()
    assert VECTORS["signed"] == sign(JOB, SECRET) == VECTORS["text"][:-1] + f',"sig":"{mac}"}}'


def test_fingerprint():
    by_hand = "k-" + hashlib.sha384(b"homing-pigeon key id v1\n" + SECRET.encode()).hexdigest()[:8]
    assert VECTORS["fingerprint"] == Key("any", SECRET).fingerprint == by_hand


@pytest.mark.parametrize(("name", "key_id"), [("sealed", ""), ("sealed_as_laptop", "laptop")])
def test_sealing(name, key_id):
    assert seal(JOB, SECRET, "clock-1", key_id, NONCE) == VECTORS[name]
    opened = open_message(VECTORS[name], "clock-1", Keyring([Key(key_id or "default", SECRET)]))
    assert (opened.payload, opened.digest) == (JOB, VECTORS["received_digest"])

    key = hmac.digest(hmac.digest(NONCE, SECRET.encode(), "sha384"), b"homing-pigeon job-encryption v1\x01", "sha384")
    ciphertext = base64.b64decode(json.loads(VECTORS[name])["hp_enc"]["ct"])
    bound_to = f"clock-1\0{key_id}\0aes-256-gcm/hkdf-sha384".encode()
    assert AESGCM(key[:32]).decrypt(NONCE, ciphertext, bound_to).decode() == VECTORS["signed"]
