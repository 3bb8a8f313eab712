"""The records of services. Each is a job in the ledger, with a name, ports and a lifetime beside it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord, Ledger

SERVICE_KIND = "service"  # in the ledger only: no sender can ask for it


@dataclass(frozen=True)
class ServiceRecord:
    job: JobRecord
    name: str
    ports: Sequence[int]
    started_by: str  # the id of its `start_service` job
    expires_at: float


class ServiceRecords:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, service: ServiceRecord) -> None:
        values = (service.job.seq, service.name, json.dumps(service.ports), service.started_by, service.expires_at)
        self._db.execute("INSERT INTO services VALUES (?, ?, ?, ?, ?)", values)

    def running(self) -> list[ServiceRecord]:
        return self._select("state != 'finished' AND state = 'started' ORDER BY seq")

    def latest(self, key: str, workspace: str, name: str) -> ServiceRecord | None:
        """The newest service that this key has started there under this name, running or not."""
        clause = "name = ? AND key = ? AND workspace = ? ORDER BY seq DESC LIMIT 1"
        return next(iter(self._select(clause, name, key, workspace)), None)

    def standing_for(self, record: JobRecord) -> JobRecord:
        """The running service that a finished `start_service` job has left, and otherwise the job itself."""
        found = self._select("started_by = ? AND state = 'started'", record.job_id)
        return found[0].job if found and record.state == "finished" else record

    def _select(self, clause: str, *parameters: object) -> list[ServiceRecord]:
        sql = f"SELECT job_id, services.* FROM services JOIN jobs USING (seq) WHERE {clause}"
        return [
            ServiceRecord(job, row["name"], json.loads(row["ports"]), row["started_by"], row["expires_at"])
            for row in self._db.rows(sql, parameters)
            if (job := Ledger(self._db).find(row["job_id"]))
        ]
