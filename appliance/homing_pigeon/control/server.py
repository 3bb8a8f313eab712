"""Serve the owner's operations on a Unix socket in the state folder, or on Windows a named pipe."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from homing_pigeon import __version__
from homing_pigeon.control import wire
from homing_pigeon.control.registry import Control, find_operation
from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from homing_pigeon.system import fs
from homing_pigeon.system.local_socket import Connection, LocalListener, peer_pid
from homing_pigeon.threads import start_thread

log = logging.getLogger(__name__)

_CLIENT_TIMEOUT_SEC = 30


class ControlServer:
    """Build it while holding the state folder's lock. Clients can connect from then on, and wait until `start`."""

    def __init__(self, base_dir: Path) -> None:
        self._path = base_dir / wire.SOCKET_NAME
        self._closed = threading.Event()
        try:
            self._path.unlink(missing_ok=True)  # left by a runner that was killed
            self._listener = LocalListener(self._path)
        except OSError as error:
            raise Unavailable(
                f"Cannot make the control socket {self._path}: {error.strerror or error}."
                " Put base_dir on a local file system."
            ) from None

    def start(self, control_for: Callable[[str], Control]) -> None:
        """`control_for` is given the place that a request says the owner is at."""

        def accept() -> None:
            while True:
                connection = self._listener.accept()
                start_thread("control request", partial(_serve, connection, control_for))

        start_thread("control socket", accept, retry_until=self._closed)

    def close(self) -> None:
        self._closed.set()
        with suppress(FileNotFoundError):
            fs.unlink(self._path)
        self._listener.close()


def _serve(connection: Connection, control_for: Callable[[str], Control]) -> None:
    connection.settimeout(_CLIENT_TIMEOUT_SEC)
    with connection, connection.makefile("rb") as reader, suppress(OSError, EOFError):  # the client went away
        if refusal := _refusal(connection):
            log.warning("control socket: %s", refusal)
            wire.write_message(connection, wire.error_message(PigeonError(refusal)))
            return
        wire.write_message(connection, {"version": __version__})
        try:
            request = wire.read_message(reader, wire.MAX_REQUEST_BYTES)
        except (ValueError, RecursionError) as error:
            reply = wire.error_message(UsageError(f"The runner cannot read the request: {error}."))
        else:
            reply = _answer(request, control_for)
        wire.write_message(connection, reply)


def _answer(request: dict[str, Any], control_for: Callable[[str], Control]) -> dict[str, Any]:
    name, arguments = str(request.get("operation")), request.get("arguments", {})
    try:
        if not isinstance(arguments, dict):
            raise UsageError("`arguments` must be a JSON object.")
        return {"result": find_operation(name).run(control_for(str(request.get("by", "a client"))), arguments)}
    except PigeonError as error:
        return wire.error_message(error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return wire.error_message(PigeonError(f"{place}{error.strerror or error}"))
    except Exception:
        log.exception("the operation %s failed", name)
        return wire.error_message(PigeonError(f"The runner failed to carry out {name}. Its log says why."))


def _refusal(connection: Connection) -> str | None:
    """Why the process at the other end may not use the socket, if it may not.

    The socket's mode keeps other users out, and the sandbox hides it from jobs. This turns away what the runner itself
    started, so that a job without a sandbox cannot approve another job by running `pigeon approve`.
    """
    from homing_pigeon.system.processes import was_started_by_us

    pid = peer_pid(connection)  # 0 is outside our container, so it is none of our jobs
    return "A job may not use the owner's controls." if pid and was_started_by_us(pid) else None
