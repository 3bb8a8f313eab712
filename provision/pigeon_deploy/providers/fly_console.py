"""Run a command on a Fly machine: through flyctl where it is installed, and otherwise through the Machines API."""

import base64
import os
import secrets
import select
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from homing_pigeon.errors import Unavailable, UsageError
from pigeon_deploy import programs
from pigeon_deploy.providers.rest import Json
from pigeon_deploy.providers.target import RemoteCommand

API_TIMEOUT_SEC = 60
MAX_API_INPUT = 1 << 20
_INPUT_WAIT_SEC = 1
# `fly proxy` dials the machine's private address, so it cannot reach a loopback port. This runs on the machine.
_RELAY = """
import os, socket, sys, threading
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
def forward():
    while request := os.read(0, 65536):
        server.sendall(request)
    server.shutdown(socket.SHUT_WR)
threading.Thread(target=forward, daemon=True).start()
with open(1, "wb") as out:
    while reply := server.recv(65536):
        out.write(reply)
        out.flush()
"""


def flyctl_command(app: str, script: str, *flags: str) -> list[str]:
    """The command line that runs a shell script on the app's machine.

    Fly splits `--command` into words by rules of its own, so the script travels in base64.
    """
    remote = f"""sh -c 'eval "$(echo {base64.b64encode(os.fsencode(script)).decode()} | base64 -d)"'"""
    return [programs.locate("fly"), "ssh", "console", "--quiet", "--app", app, *flags, "--command", remote]


def relay_command(app: str, port: int) -> list[str]:
    return flyctl_command(app, shlex.join(["exec", "python3", "-c", _RELAY, str(port)]))


@dataclass(frozen=True)
class FlyConsole:
    app: str
    machine_id: str
    authorization: str
    post_exec: Callable[[Json], Json]

    def attach(self, command: RemoteCommand) -> int:
        if command.needs_stream or shutil.which("fly"):
            return self._through_flyctl(command)
        return self._through_api(command)

    def _through_flyctl(self, command: RemoteCommand) -> int:
        # flyctl does not promise to exit with the command's status, so the machine notes it in a file.
        status = f"/tmp/pigeon-status-{secrets.token_hex(8)}"
        noting = f'"$@"; echo $? >{status}'
        script = shlex.join(["exec", "as-pigeon", "sh", "-c", noting, "sh", *command.words])
        line = flyctl_command(self.app, script, "--machine", self.machine_id, *(["--pty"] if command.terminal else []))
        environment = os.environ | {"FLY_API_TOKEN": self.authorization}
        flyctl = subprocess.run(line, stdin=command.input, stdout=command.output, env=environment)
        noted = self.post_exec({"command": ["sh", "-c", f"cat {status} && rm {status}"], "timeout": API_TIMEOUT_SEC})
        if not (code := (noted.get("stdout") or "").strip()).isdecimal():
            raise Unavailable(f"The command did not run to its end: flyctl exited with {flyctl.returncode}.")
        return int(code) or flyctl.returncode  # if flyctl failed, the output may be cut short

    def _through_api(self, command: RemoteCommand) -> int:
        request = {"command": ["as-pigeon", *command.words], "stdin": _piped_input(command), "timeout": API_TIMEOUT_SEC}
        done = self.post_exec(request)
        (command.output or sys.stdout.buffer).write((done.get("stdout") or "").encode())
        sys.stderr.write(done.get("stderr") or "")
        return exit_code(done)


def exit_code(done: Json) -> int:
    """The status of a command that the API ran, as a shell would give it."""
    signal = done.get("exit_signal") or 0
    return 128 + signal if signal > 0 else int(done.get("exit_code") or 0)


def _piped_input(command: RemoteCommand) -> str:
    """All of stdin, which the API takes in one piece. An idle pipe is not waited for, unless `-` asks for input."""
    if "-" not in command.words and (sys.stdin.isatty() or not select.select([sys.stdin], [], [], _INPUT_WAIT_SEC)[0]):
        return ""
    content = sys.stdin.buffer.read(MAX_API_INPUT + 1)
    try:
        if len(content) <= MAX_API_INPUT:
            return content.decode()
    except UnicodeDecodeError:
        pass
    raise UsageError(f"Fly's API takes only text as input, and 1 MiB at most. Install {programs.SOURCES['fly']}.")
