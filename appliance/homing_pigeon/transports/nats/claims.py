"""Who has each job. A record is created once, and after that changed only by compare-and-swap."""

from typing import Any, Literal

from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue
from pydantic import BaseModel, Field, ValidationError

from homing_pigeon.transports.nats.broker import Broker
from homing_pigeon.transports.nats.streams import token


class TryLater(Exception):
    """The message is left unacknowledged, so that the broker delivers it again."""


class ClaimRecord(BaseModel, frozen=True):
    v: Literal[1] = 1
    runner: str = ""  # empty until the job is claimed
    watch: int = 0  # the sequence number of the message that stays in the shared queue until the job is answered
    missed: int = 0  # probes in a row that the runner has not answered
    answered: bool = False
    cancels: dict[str, str] = {}  # by key: cancellations that came before the claim, as they were sent
    revision: int = Field(0, exclude=True)  # the broker's; 0 if there is no record yet


class Claims:
    def __init__(self, broker: Broker, bucket: KeyValue) -> None:
        self._broker, self._bucket = broker, bucket

    def read(self, job_id: str) -> ClaimRecord:
        return self._broker.call(self._read(job_id))

    def change(self, job_id: str, record: ClaimRecord, **changes: Any) -> None:
        """Write changes to a claim. Raises TryLater if another runner has written since `record` was read."""
        self._broker.call(self._write(job_id, record.model_copy(update=changes)))

    async def _read(self, job_id: str) -> ClaimRecord:
        try:
            entry = await self._bucket.get(token(job_id))
            return ClaimRecord.model_validate_json(entry.value or b"").model_copy(update={"revision": entry.revision})
        except KeyNotFoundError:
            return ClaimRecord()
        except ValidationError:
            raise TryLater(f"this version cannot read the claim on {job_id}") from None

    async def _write(self, job_id: str, record: ClaimRecord) -> None:
        try:
            # Against revision 0 this is create-only, and unlike `create` it does not revive a deleted claim.
            await self._bucket.update(token(job_id), record.model_dump_json().encode(), last=record.revision)
        except KeyWrongLastSequenceError:
            raise TryLater(f"the claim on {job_id} changed while we looked at it") from None
