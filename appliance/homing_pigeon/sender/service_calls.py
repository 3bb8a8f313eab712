"""The client's calls on services."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from homing_pigeon.sender.result import Result


class ServiceCalls(ABC):
    """Each call is a job, and `members` are further members of it. A Result has a `service` member."""

    @abstractmethod
    def run(self, script: str | None = None, **members: Any) -> Result: ...

    def start_service(
        self, workspace: str, name: str, script: str, *, ports: Sequence[int] = (), **members: Any
    ) -> Result:
        """Start a script that stays up, for at most `timeout_sec`. The Result is `ok` once all its ports answer."""
        return self.run(script, kind="start_service", workspace=workspace, name=name, ports=list(ports), **members)

    def service_logs(self, workspace: str, name: str, *, lines: int | None = None, **members: Any) -> Result:
        """Whether the service runs or how it ended, and its last lines, in `stdout`."""
        return self.run(kind="service_logs", workspace=workspace, name=name, lines=lines, **members)

    def stop_service(self, workspace: str, name: str, **members: Any) -> Result:
        """End the service. It returns when no process of it is left."""
        return self.run(kind="stop_service", workspace=workspace, name=name, **members)
