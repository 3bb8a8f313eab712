"""Call the owner's operations from another process: in the runner if it is running, and on its state if it is not."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Concatenate, Literal, ParamSpec, TypeVar

from homing_pigeon.control import wire
from homing_pigeon.control.locate import BoxLocation, locate_box
from homing_pigeon.control.operations.box import apply_decisions
from homing_pigeon.control.registry import Control, Operation, OwnerDecided, describe_operation
from homing_pigeon.control.stopped import StoppedContext
from homing_pigeon.errors import ConfigError, Unavailable, UsageError
from homing_pigeon.store.database import Database
from homing_pigeon.store.lock import runner_is_running
from homing_pigeon.system.local_socket import Connection, connect

P = ParamSpec("P")
R = TypeVar("R")

# `silent`: some process holds the state folder's lock, and does not answer on the socket.
RunnerState = Literal["running", "stopped", "silent"]

GREETING_TIMEOUT_SEC = 15  # for a runner that has its socket, and is starting or stopping
_NO_SOCKET_SEC = 2  # a runner makes it at once, so the lock's holder is an older runner or another command
_RETRY_SEC = 0.05
_READY_WITHIN_SEC = 0.5


class ControlClient:
    """One box's operations. Threads may share it, and it holds nothing open between calls.

    Building it raises NoBox if the config has no box on this machine.
    """

    def __init__(self, config: Path | None, by: str = "the terminal") -> None:
        self.location: BoxLocation = locate_box(config)
        self.runner: RunnerState = "stopped"  # as the latest call found it
        self._config = config
        self._by = by

    def call(self, function: Callable[Concatenate[Control, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run an operation, and return its result or raise its PigeonError."""
        operation = describe_operation(function)
        arguments = operation.encode_arguments(*args, **kwargs)
        with self._connection() as connection:
            reply = self._ask_runner(connection, operation, arguments) if connection else None
        result: R = operation.decode_result(reply["result"]) if reply else self._run_on_state(operation, arguments)
        return result

    def call_if_ready(
        self, function: Callable[Concatenate[Control, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R | None:
        """Run an operation only if a runner greets us at once."""
        operation = describe_operation(function)
        with ExitStack() as stack:
            if (connection := _greeted(stack, self.location.base_dir, _READY_WITHIN_SEC)) is None:
                return None
            reply = self._ask_runner(connection, operation, operation.encode_arguments(*args, **kwargs))
        result: R = operation.decode_result(reply["result"])
        return result

    def _ask_runner(
        self, connection: tuple[Connection, BinaryIO], operation: Operation, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        request = {"operation": operation.name, "arguments": arguments, "by": self._by}
        if len(json.dumps(request)) >= wire.MAX_REQUEST_BYTES - 1:
            raise UsageError(f"The request is over {wire.MAX_REQUEST_BYTES} bytes.")
        try:
            wire.write_message(connection[0], request)
            reply = wire.read_message(connection[1])
        except (OSError, EOFError):
            raise Unavailable("The runner stopped before it answered. Run the command again.") from None
        wire.raise_if_error(reply)
        return reply

    def _run_on_state(self, operation: Operation, arguments: dict[str, Any]) -> Any:
        location = locate_box(self._config)  # again, since a client may outlive many edits of the config
        if operation.needs_settings and isinstance(location.loaded, ConfigError):
            raise location.loaded
        with closing(Database(location.base_dir)) as db:
            control = Control(StoppedContext(location, db), self._by)
            control.context.events.subscribe(OwnerDecided, self._tell_runner)
            return operation.call(control, arguments)

    def _tell_runner(self, _event: OwnerDecided) -> None:
        """After a decision was written to the state: a runner may have started meanwhile, and read the state before."""
        if self.runner != "silent":
            with self._connection() as connection:
                if connection:
                    self._ask_runner(connection, describe_operation(apply_decisions), {})
        if self.runner == "silent":
            raise Unavailable(
                f"This is recorded, but the runner in {self.location.base_dir} does not answer, so its jobs may"
                " still be running. Restart the runner: it then acts on the record."
            )

    @contextmanager
    def _connection(self) -> Iterator[tuple[Connection, BinaryIO] | None]:
        """A connection on which the runner has greeted us, or None. Sets `runner`."""
        base_dir, began = self.location.base_dir, time.monotonic()
        while runner_is_running(base_dir):
            timeout = GREETING_TIMEOUT_SEC if (base_dir / wire.SOCKET_NAME).exists() else _NO_SOCKET_SEC
            if self.runner == "silent":  # the last call has waited already
                timeout = _NO_SOCKET_SEC
            if (remaining := began + timeout - time.monotonic()) <= 0:
                self.runner = "silent"
                break
            with ExitStack() as stack:
                if greeted := _greeted(stack, base_dir, remaining):
                    self.runner = "running"
                    yield greeted
                    return
            time.sleep(_RETRY_SEC)
        else:
            self.runner = "stopped"
        yield None


def _greeted(stack: ExitStack, base_dir: Path, timeout: float) -> tuple[Connection, BinaryIO] | None:
    with suppress(OSError, EOFError):
        connection = stack.enter_context(connect(base_dir / wire.SOCKET_NAME, timeout))
        reader = stack.enter_context(connection.makefile("rb"))
        wire.raise_if_error(wire.read_message(reader))
        connection.settimeout(None)  # an operation takes as long as its work does
        return connection, reader
    return None
