"""Run `pigeon console` on the box for as long as the tunnel is open, and bring it to a loopback port here."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from homing_pigeon.errors import PigeonError
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.threads import start_thread
from pigeon_deploy import console
from pigeon_deploy.providers.target import RemoteCommand, Target
from pigeon_deploy.tunnel import Tunnel

HEARTBEAT_SEC = 30
RETRY_SEC = 10
# The console ends with its input, or after three missed heartbeats, so that a lost connection leaves none running.
_SCRIPT = f"""\
exec 3<&0
pigeon console --port 0 --no-open &
console=$!
{{ while read -r -t {3 * HEARTBEAT_SEC} <&3; do :; done; kill $console; }} >/dev/null 2>&1 &
watcher=$!
wait $console
kill $watcher 2>/dev/null
"""
_ADDRESS = re.compile(rb"http://127\.0\.0\.1:([0-9]{1,5})(/[\w/?=-]*)\s*")


class ConsoleTunnel:
    def __init__(self, target: Target, scratch: Path, tunnel: Tunnel) -> None:
        self._target, self._scratch, self._tunnel = target, scratch, tunnel
        self._has_started = False

    def keep_running(self) -> None:
        """Start the console again whenever it ends. Returns only if it does not start the first time."""
        while True:
            try:
                self._run_once()
                reason = "It may need `pigeon-deploy upgrade`."
            except PigeonError as error:
                reason = str(error)
            if not self._has_started:
                console.say(f"The box's console did not start, so only the metrics are served. {reason}", err=True)
                return
            time.sleep(RETRY_SEC)

    def _run_once(self) -> None:
        read_end, write_end = os.pipe()
        reader = start_thread("console output", lambda: self._announce(read_end))
        with os.fdopen(write_end, "wb") as output, _heartbeats() as beats:
            self._target.attach(RemoteCommand(["bash", "-c", _SCRIPT], beats, output, needs_stream=True))
        reader.join()

    def _announce(self, pipe: int) -> None:
        """Point the tunnel at the port that the console names, and print its sign-in address as it is here."""
        with os.fdopen(pipe, "rb") as printed:
            while line := printed.readline(4096):
                if found := _ADDRESS.fullmatch(line):
                    self._tunnel.relay_command = self._target.relay_command(self._scratch, int(found[1]))
                    state = "has restarted" if self._has_started else "is ready"
                    self._has_started = True
                    address = f"http://127.0.0.1:{self._tunnel.server_address[1]}{found[2].decode()}"
                    console.say(f"\nThe console {state}. This address signs you in, so keep it to yourself:\n{address}")


@contextmanager
def _heartbeats() -> Iterator[IO[bytes]]:
    """A pipe that gets a line every HEARTBEAT_SEC, until the block ends."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as beats, os.fdopen(write_end, "wb", buffering=0) as pipe:

        def beat(now: float) -> float:
            pipe.write(b"\n")
            return now + HEARTBEAT_SEC

        task = PeriodicTask("heartbeat", beat)
        task.start()
        try:
            yield beats
        finally:
            task.cancel(1)
