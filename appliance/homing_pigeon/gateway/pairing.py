"""The one-time code that the owner types on the consent page. There is one at a time."""

import secrets
import sqlite3
import time
from pathlib import Path

from homing_pigeon.errors import PigeonError
from homing_pigeon.gateway.state import hash_secret, open_sign_ins

LIFETIME_SEC = 600
TRIES = 5

_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's base 32, which has no two characters that look alike
_LOOKALIKES = str.maketrans("OIL", "011")
_NEW_CODE = "Run `pigeon gateway pair` for a new one."


class PairingRefused(PigeonError):
    """The typed code was not taken."""


def new_pairing_code(state_dir: Path | None = None) -> str:
    """Make a code for the gateway of this state folder, running or not. It replaces any earlier code."""
    code = "".join(secrets.choice(_ALPHABET) for _ in range(10))
    with open_sign_ins(state_dir) as db, db:
        db.execute("REPLACE INTO pairing VALUES (1, ?, ?, ?)", (hash_secret(code), time.time(), TRIES))
    return f"{code[:5]}-{code[5:]}"


def last_made_at(db: sqlite3.Connection) -> float:
    """When the newest code was made, or 0."""
    return float(db.execute("SELECT coalesce(max(made_at), 0) FROM pairing").fetchone()[0])


def is_open(db: sqlite3.Connection) -> bool:
    """Whether a code is waiting to be typed."""
    query = "SELECT 1 FROM pairing WHERE tries_left > 0 AND ? - made_at BETWEEN 0 AND ?"
    return db.execute(query, (time.time(), LIFETIME_SEC)).fetchone() is not None


def redeem(db: sqlite3.Connection, typed: str) -> None:
    """Use the code up, or count a try against it and raise PairingRefused. Case, spaces and dashes do not matter."""
    if not is_open(db):
        raise PairingRefused(f"No code is waiting: it has expired, was used, or had {TRIES} wrong tries. {_NEW_CODE}")
    code = "".join(filter(str.isalnum, typed)).upper().translate(_LOOKALIKES)
    with db:
        right, tries_left = db.execute(
            "UPDATE pairing SET tries_left = iif(code_hash = :hash, 0, tries_left - 1)"
            " RETURNING code_hash = :hash, tries_left",
            {"hash": hash_secret(code)},
        ).fetchone()
    if not right:
        advice = f"Tries left: {tries_left}." if tries_left else f"That was the last try. {_NEW_CODE}"
        raise PairingRefused(f"That is not the code. {advice}")
