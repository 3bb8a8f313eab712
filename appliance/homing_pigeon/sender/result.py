"""A job's verified result."""

import base64
import hashlib
from dataclasses import dataclass
from typing import Any

from homing_pigeon.sender.messages import BadReply

REJECTED = -2  # the exit code of a job that never ran


@dataclass(frozen=True)
class Result:
    members: dict[str, Any]
    """Everything that the box signed, as PROTOCOL.md describes it."""

    @property
    def job_id(self) -> str:
        return str(self.members["job_id"])

    @property
    def exit_code(self) -> int:
        """-2 if the job was rejected, -1 if the runner ended it, and otherwise its own."""
        return int(self.members["exit_code"])

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and "remediation" not in self.members

    @property
    def stdout(self) -> str:
        return str(self.members.get("stdout", ""))

    @property
    def stderr(self) -> str:
        return str(self.members.get("stderr", ""))

    @property
    def files(self) -> dict[str, bytes]:
        """The `outputs` that were returned, by name."""
        files = {}
        for output in self.members.get("outputs", ()):
            if "content_b64" in output:
                files[output["name"]] = content = base64.b64decode(output["content_b64"])
                if hashlib.sha384(content).hexdigest() != output["sha384"]:
                    raise BadReply(f"The output {output['name']} does not match its digest.")
        return files
