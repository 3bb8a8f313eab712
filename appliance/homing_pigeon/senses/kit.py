"""What a sense written in Python needs. This module is part of API 1, and the only one that an extension may import.

from homing_pigeon.senses.kit import Sense

sense = Sense.from_environment()
sense.alert("too_hot", "high", "The oven is at 300 C", {"celsius": 300})
"""

import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from homing_pigeon.atomic import write_atomically
from homing_pigeon.extensions import RUNTIME_VARIABLE, SECRET_VARIABLE
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.signing import sign


@dataclass(frozen=True)
class Sense:
    name: str
    secret: str = field(repr=False)
    inbox: Path
    runner_id: str | None = None
    tunables: Mapping[str, Any] = field(default_factory=dict)
    data_dir: Path = field(default_factory=Path)

    @classmethod
    def from_environment(cls) -> "Sense":
        """The sense that the runner started this process as."""
        if RUNTIME_VARIABLE not in os.environ:
            raise SystemExit("This sense is started by `pigeon run`, which gives it its key. See docs/extensions.md.")
        runtime = json.loads(Path(os.environ[RUNTIME_VARIABLE]).read_bytes())
        inbox, data_dir = Path(runtime["inbox"]), Path(runtime["data_dir"])
        secret = os.environ[SECRET_VARIABLE]
        return cls(runtime["name"], secret, inbox, runtime["runner_id"], runtime["tunables"], data_dir)

    def alert(
        self,
        signal: str | None,
        severity: str,
        title: str,
        detail: Mapping[str, Any] | None = None,
        *,
        job_id_hint: str | None = None,
    ) -> None:
        """Sign an alert and leave it in the local inbox. The runner's log says so if it is refused."""
        ident, now = uuid.uuid4().hex, datetime.now(UTC).isoformat()
        # JSON has no NaN or infinity, and measurements do: they travel as words.
        plain = json.loads(json.dumps(dict(detail or {}), default=str), parse_constant=str)
        header = {"v": 1, "type": "job", "job_id": ident, "issued_at": now, "aud": self.runner_id}
        origin = {"kind": "sensor_alert", "api_version": 1, "key_id": Key(self.name, self.secret).fingerprint}
        about = {"sensor": self.name, "signal": signal, "severity": severity, "title": title, "detail": plain}
        members = header | origin | about | {"observed_at": now, "job_id_hint": job_id_hint}
        text = sign({name: value for name, value in members.items() if value is not None}, self.secret)
        write_atomically(Path(self.inbox) / f"{time.time_ns()}-{ident[:8]}.json", text.encode())


def finished_files(folder: Path) -> Iterator[Path]:
    """The files that are in a folder, and then each new or changed one, once its writer is done. It never ends."""
    from homing_pigeon.folder_watch import FolderWatch

    return chain.from_iterable(iter(FolderWatch(folder).ready, None))
