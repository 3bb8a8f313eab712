"""The digest of a job's output. Below the `full` view it is salted, so that a sender cannot test guesses against it."""

import hashlib
import secrets
from typing import Any

from homing_pigeon.disclosure import rendering
from homing_pigeon.disclosure.rendering import BothStreams
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Output, Stream
from homing_pigeon.protocol.replies import StreamsReport
from homing_pigeon.store.database import Database
from homing_pigeon.store.disclosures import DisclosureRecord, DisclosureRecords
from homing_pigeon.store.jobs import JobRecord, Ledger

_METHOD = "SHA-384 of the salt as written here, then the kept stdout, then the kept stderr"
NO_STREAMS = Stream([]), Stream([])


def kept_streams(db: Database, record: JobRecord, *, withheld: bool) -> BothStreams:
    return NO_STREAMS if withheld else Output(Ledger(db).folder(record)).streams()


def plain_digest(shown: StreamsReport) -> str:
    return hashlib.sha384((shown["stdout"] + shown["stderr"]).encode()).hexdigest()


def salted(both: BothStreams) -> tuple[str, str]:
    """A digest under a new salt, and that salt."""
    salt = secrets.token_hex(32)
    return _salted_digest(salt, both), salt


def digest_under(view_filter: ViewFilter, disclosed: DisclosureRecord, both: BothStreams, db: Database) -> str:
    """The output's digest under today's view.

    A job that ended under `full` gets its salt when a narrower view first needs one.
    """
    is_full = view_filter.view == "full"
    if is_full == (disclosed.salt is None):
        return disclosed.digest
    if is_full:  # the view was narrowed, and then widened again
        return plain_digest(rendering.streams(view_filter, both, view_filter.settings.max_output_bytes))
    return DisclosureRecords(db).add_salt(disclosed.seq, *salted(both))


def opening(db: Database, record: JobRecord) -> dict[str, Any] | None:
    """The salt and method that prove which output a salted digest stood for. It is for the owner alone."""
    disclosed = DisclosureRecords(db).find(record.seq)
    if disclosed is None or disclosed.salt is None:
        return None
    now = _salted_digest(disclosed.salt, kept_streams(db, record, withheld=disclosed.withheld))
    proof = {"output_digest": disclosed.digest, "salt": disclosed.salt, "method": _METHOD}
    return proof | {"matches": now == disclosed.digest}


def _salted_digest(salt: str, both: BothStreams) -> str:
    digest = hashlib.sha384(salt.encode())
    for stream in both:
        for chunk in stream.read():
            digest.update(chunk)
    return digest.hexdigest()
