"""Seal and open messages. Opening verifies the envelope, decrypts it, and verifies what was inside."""

import base64
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic_core import from_json

from homing_pigeon.protocol.errors import UNSIGNED, Unverified
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.repair import ENVELOPE_REPAIRS, repaired_objects
from homing_pigeon.protocol.signing import Signed, payload_digest, sign, signed_objects

ALGORITHM = "aes-256-gcm/hkdf-sha384"
NONCE_BYTES = 12


@dataclass(frozen=True)
class Opened:
    """A message that one of our keys signed."""

    key: Key
    key_id: str  # the name that the sender used, under which the reply is sealed
    sealed: bool
    text: bytes
    payload: dict[str, Any]  # empty if the signed text is not valid JSON

    @cached_property
    def digest(self) -> str:
        return payload_digest(self.payload) if self.payload else hashlib.sha384(self.text).hexdigest()


def seal(payload: Mapping[str, Any], secret: str, ident: str, key_id: str = "", nonce: bytes | None = None) -> str:
    """Sign and encrypt a message for the subject id `ident`. Pass `nonce` only to reproduce a test vector."""
    nonce = nonce or os.urandom(NONCE_BYTES)
    ciphertext = _cipher(secret, nonce).encrypt(nonce, sign(payload, secret).encode(), _bound_to(ident, key_id))
    box = {"alg": ALGORITHM, "nonce": base64.b64encode(nonce).decode(), "ct": base64.b64encode(ciphertext).decode()}
    return sign({"hp_enc": box} | ({"key_id": key_id} if key_id else {}), secret)


def open_message(body: str, ident: str, keys: Keyring, verb: str | None = None, *, repair: bool = True) -> Opened:
    """Open the signed object in `body`, which came under a subject with the id `ident`. Raises Unverified.

    A mail may quote earlier messages. With `verb`, an unsealed one that has another type or id is returned only if
    nothing else verifies. Without `repair`, no work is spent on an unsealed message that mail has damaged.
    """
    failure, quoted = UNSIGNED, None
    for signed in chain(_candidates(body), repaired_objects(body) if repair else ()):
        try:
            opened = _open(signed, ident, keys)
        except Unverified as error:
            failure = failure if failure[0] == "undecryptable" else (error.reason, str(error))
            continue
        own_id = opened.payload.get("query_id" if verb == "query" else "job_id")
        if opened.sealed or verb is None or (opened.payload.get("type"), own_id) == (verb, ident):
            return opened
        quoted = quoted or opened
    if quoted:
        return quoted
    raise Unverified(*failure)


def _candidates(body: str) -> Iterator[Signed]:
    """The signed objects in `body` as it came, and then its envelopes with what mail did to them undone."""
    tried = []
    for signed in signed_objects(body):
        tried.append(signed)
        yield signed
    for signed in signed_objects(body.translate(ENVELOPE_REPAIRS)):
        if b'"hp_enc":' in signed.text:
            if signed not in tried:
                yield signed
            # Most JSON libraries put a space after each separator unless told otherwise.
            yield Signed(signed.text.replace(b'":', b'": ').replace(b',"', b', "'), signed.signature)


def _open(signed: Signed, ident: str, keys: Keyring) -> Opened:
    # Every key is tried, since reading `key_id` first would mean parsing what has not verified.
    key = next((key for key in keys if signed.made_with(key.secret)), None)
    if key is None:
        raise Unverified("bad_signature", "no key of ours made its signature")
    outer = _parse(signed.text)
    key_id = outer.get("key_id") or ""
    _check_name(key_id, key)
    if "hp_enc" not in outer:
        return Opened(key, key_id, False, signed.text, outer)
    inner = next(signed_objects(_decrypt(outer["hp_enc"], key.secret, ident, key_id)), None)
    if inner is None or not inner.made_with(key.secret):
        raise Unverified("bad_signature", "the text inside the envelope is not signed with the envelope's key")
    payload = _parse(inner.text)
    _check_name(payload.get("key_id") or key_id, key)
    return Opened(key, key_id, True, inner.text, payload)


def _check_name(key_id: object, key: Key) -> None:
    if not (isinstance(key_id, str) and key.answers_to(key_id)):
        raise Unverified("bad_signature", "it names another key than the one that signed it")


def _parse(text: bytes) -> dict[str, Any]:
    try:
        return dict(from_json(text, allow_inf_nan=False, cache_strings=False))
    except ValueError:
        return {}


def _decrypt(box: Any, secret: str, ident: str, key_id: str) -> str:
    try:
        nonce, ciphertext = (base64.b64decode(box[name]) for name in ("nonce", "ct"))
        if box["alg"] != ALGORITHM or len(nonce) != NONCE_BYTES:
            raise ValueError("unknown algorithm")
        return _cipher(secret, nonce).decrypt(nonce, ciphertext, _bound_to(ident, key_id)).decode()
    except (InvalidTag, KeyError, TypeError, ValueError):
        raise Unverified("undecryptable", "its envelope does not decrypt under the id in its subject") from None


def _cipher(secret: str, nonce: bytes) -> AESGCM:
    return AESGCM(HKDF(SHA384(), 32, nonce, b"homing-pigeon job-encryption v1").derive(secret.encode()))


def _bound_to(ident: str, key_id: str) -> bytes:
    return f"{ident}\0{key_id}\0{ALGORITHM}".encode()
