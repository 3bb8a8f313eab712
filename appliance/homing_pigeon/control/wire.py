"""The control socket's address and messages.

A connection carries three lines of JSON: the runner's greeting, one request, and its reply.
"""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

from homing_pigeon.errors import ConfigError, PigeonError, Unavailable, UsageError
from homing_pigeon.system.local_socket import Connection, short_address

SOCKET_NAME = "control.sock"
MAX_REQUEST_BYTES = 4 * 1024 * 1024
_ERRORS = {kind.exit_code: kind for kind in (UsageError, ConfigError, Unavailable)}


def socket_address(base_dir: Path, name: str = SOCKET_NAME) -> AbstractContextManager[str]:
    """A name for a socket in the state folder that is short enough to bind or connect to, however deep it is."""
    return short_address(base_dir / name)


def write_message(connection: Connection, message: dict[str, Any]) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def read_message(reader: BinaryIO, limit: int = -1) -> dict[str, Any]:
    """Raises EOFError if the other end hung up, and ValueError for a line that is too long or is no JSON object."""
    line = reader.readline(limit)
    if len(line) == limit:
        raise ValueError(f"it is over {limit} bytes")
    if not line.endswith(b"\n"):
        raise EOFError
    if not isinstance(message := json.loads(line), dict):
        raise ValueError("it is not a JSON object")
    return message


def error_message(error: PigeonError) -> dict[str, Any]:
    return {"error": str(error), "exit_code": error.exit_code}


def raise_if_error(message: dict[str, Any]) -> None:
    if "error" in message:
        raise _ERRORS.get(message["exit_code"], PigeonError)(message["error"])
