"""The control socket's address and messages.

A connection carries three lines of JSON: the runner's greeting, one request, and its reply.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from homing_pigeon.errors import ConfigError, PigeonError, Unavailable, UsageError

SOCKET_NAME = "control.sock"
MAX_REQUEST_BYTES = 4 * 1024 * 1024
_LONGEST_ADDRESS = 100  # the kernel's limit is a few bytes more
_ERRORS = {kind.exit_code: kind for kind in (UsageError, ConfigError, Unavailable)}


@contextmanager
def socket_address(base_dir: Path, name: str = SOCKET_NAME) -> Iterator[str]:
    """A name for a socket in the state folder that is short enough to bind or connect to, however deep it is."""
    if len(os.fsencode(base_dir / name)) <= _LONGEST_ADDRESS:
        yield str(base_dir / name)
        return
    folder = os.open(base_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


def write_message(connection: socket.socket, message: dict[str, Any]) -> None:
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
