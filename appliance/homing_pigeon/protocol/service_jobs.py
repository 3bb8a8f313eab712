"""The members of the jobs that start, read and stop a service."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from homing_pigeon.protocol.fields import Id
from homing_pigeon.protocol.file_jobs import FileJob
from homing_pigeon.protocol.messages import Job

MAX_PORTS = 8
LOG_LINES = 50
MAX_LOG_LINES = 1000


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("use 1 to 64 characters of A-Z a-z 0-9 . _ - that start with a letter or a digit")
    return name


def _checked_port(port: int) -> int:
    if not 1024 <= port <= 65535:
        raise ValueError("use a port from 1024 to 65535; a job cannot listen on a lower one")
    return port


ServiceName = Annotated[str, AfterValidator(_checked_name)]


class StartService(Job):
    workspace: Id
    name: ServiceName
    ports: list[Annotated[int, AfterValidator(_checked_port)]] = Field([], max_length=MAX_PORTS)

    @model_validator(mode="after")
    def _is_one_script(self) -> Self:
        if (self.script is None and self.script_url is None) or self.steps or self.outputs:
            raise ValueError("a start_service job needs script or script_url, and takes no steps or outputs")
        if len(set(self.ports)) < len(self.ports):
            raise ValueError("a port is listed twice")
        return self


class StopService(FileJob):
    name: ServiceName


class ServiceLogs(FileJob):
    name: ServiceName
    lines: int = Field(LOG_LINES, ge=1, le=MAX_LOG_LINES)
