"""Run a command as root on a host, through OpenSSH, with this process's input and output."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from homing_pigeon.errors import PigeonError, Unavailable
from pigeon_deploy import console, programs
from pigeon_deploy.providers.target import RemoteCommand
from pigeon_deploy.ssh import Login

_SSH_FAILED = 255
_SUDO_WITH_PASSWORD = ["sudo", "--stdin", "--reset-timestamp", "--prompt="]


def attach(login: Login, container: str, command: RemoteCommand) -> int:
    """Run `command` in a container of the host, and return its exit code."""
    words = ["podman", "exec", "--interactive", *(["--tty"] if command.terminal else []), container, *command.words]
    with tempfile.TemporaryDirectory() as scratch:
        options = (f"RequestTTY={'force' if command.terminal else 'no'}", "EscapeChar=none", "LogLevel=ERROR")
        ssh = [programs.locate("ssh"), *login.arguments(login.write_pin(Path(scratch)), *options)]
        if (sudo := sudo_without_password(login, Path(scratch))) is None and not command.terminal:
            code = _run_with_password(login, ssh, words, command)
        else:
            remote = shlex.join([*(["sudo"] if sudo is None else sudo), *words])  # on a terminal, sudo asks by itself
            code = subprocess.run([*ssh, remote], stdin=command.input, stdout=command.output).returncode
    if code == _SSH_FAILED:
        raise Unavailable(f"Lost touch with {login}, so the command may not have run to its end.")
    return code


def sudo_without_password(login: Login, scratch: Path) -> list[str] | None:
    """The words that make a command run as root there, or None if sudo needs a password."""
    probe = "sh -c 'if [ $(id -u) = 0 ]; then echo root; elif sudo -n true 2>/dev/null; then echo sudo; fi'"
    done = programs.attempt("ssh", *login.arguments(login.write_pin(scratch), "RequestTTY=no"), probe)
    if done.returncode:
        raise Unavailable(f"Cannot log in to {login}, so nothing was run: {done.stderr.strip()}")
    return {"root": [], "sudo": ["sudo", "-n"]}.get(done.stdout.strip().rpartition("\n")[2])


def _run_with_password(login: Login, ssh: list[str], words: list[str], command: RemoteCommand) -> int:
    """sudo reads the first line of the input, and the command gets the rest."""
    password = console.sudo_password(str(login)).encode() + b"\n"
    # Tried alone first, because after a wrong password sudo would take the command's input for more tries.
    if subprocess.run([*ssh, shlex.join([*_SUDO_WITH_PASSWORD, "true"])], input=password).returncode:
        raise PigeonError(f"sudo on {login} did not take the password, so nothing was run.")
    line = [*ssh, shlex.join([*_SUDO_WITH_PASSWORD, *words])]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=command.output) as remote:
        assert remote.stdin
        remote.stdin.write(password)
        remote.stdin.flush()
        with subprocess.Popen(["cat"], stdin=command.input, stdout=remote.stdin) as copier:
            remote.stdin.close()
            try:
                return remote.wait()
            finally:
                copier.terminate()
