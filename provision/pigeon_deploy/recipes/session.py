"""Runs recipes on one host through pyinfra's API, with our own progress lines and errors."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paramiko import SSHException
from pyinfra.api.command import StringCommand
from pyinfra.api.config import Config
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory
from pyinfra.api.operations import run_host_op
from pyinfra.api.state import State
from pyinfra.context import ctx_host, ctx_state

from homing_pigeon.errors import PigeonError, Unavailable
from pigeon_deploy import console
from pigeon_deploy.recipes import layout
from pigeon_deploy.ssh import Login


class RecipeFailed(PigeonError):
    pass


class HostSession:
    def __init__(self, state: State, host: Host) -> None:
        self._state, self._host = state, host

    def inspect(self, deployment: str, service: layout.Layout = layout.BOX) -> layout.Machine:
        return layout.inspect(self._host, deployment, service)

    def shell(self, command: str, stdin: str = "") -> tuple[bool, str]:
        config = self._state.config
        ok, output = self._host.run_shell_command(
            StringCommand(command), _sudo=config.SUDO, _sudo_password=config.SUDO_PASSWORD or "", _stdin=stdin
        )
        return ok, output.output

    def apply(self, recipe: Callable[..., None], *arguments: object) -> None:
        """Run a recipe's operations in order, and report those that changed something."""
        state, host = self._state, self._host
        done = len(host.op_hash_order)
        state.is_executing = False
        recipe(*arguments)
        state.is_executing = True
        for op_hash in host.op_hash_order[done:]:
            succeeded = run_host_op(state, host, op_hash)
            name = ", ".join(state.get_op_meta(op_hash).names)
            outcome = state.get_op_data_for_host(host, op_hash).operation_meta
            if not succeeded:
                said = [*outcome.stdout_lines, *outcome.stderr_lines][-40:]
                raise RecipeFailed("\n  ".join([f'"{name}" failed on {host.name}:', *said]))
            if outcome.did_change():
                console.step(name)


@contextmanager
def connect(login: Login) -> Iterator[HostSession]:
    os.environ["PYINFRA_PROGRESS"] = "off"
    for chatty in ("pyinfra", "paramiko"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        data = {
            "ssh_user": login.user,
            "ssh_port": login.port,
            "ssh_key": login.key and str(login.key),
            "ssh_known_hosts_file": str(login.write_pin(Path(scratch))),
            "ssh_strict_host_key_checking": "yes",
        }
        inventory = Inventory(([(login.host, {key: value for key, value in data.items() if value})], {}))
        state = State(inventory, Config(CONNECT_TIMEOUT=15), check_for_changes=False)
        (host,) = inventory
        try:
            with ctx_state.use(state), ctx_host.use(host), _logged_in(host, login):
                state.activate_host(host)
                yield _as_root(HostSession(state, host), state.config, login)
        except (PyinfraError, SSHException, EOFError, ConnectionError) as error:
            raise Unavailable(f"Lost touch with {login}: {error}. Run the command again to resume.") from error


@contextmanager
def _logged_in(host: Host, login: Login) -> Iterator[None]:
    connector: Any = host.connector
    try:
        try:
            host.connect(raise_exceptions=True)
        except PyinfraError as error:
            raise _cannot_connect(login, error) from error
        if isinstance(link := connector.client.get_transport().sock, socket.socket):  # and not a ProxyCommand
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each command waits 40 ms for an ACK
        yield
    finally:
        host.disconnect()
        if connector.client:  # pyinfra leaves it open
            connector.client.close()


def _as_root(session: HostSession, config: Config, login: Login) -> HostSession:
    if session.shell('[ "$(id -u)" = 0 ]')[0]:
        return session
    if session.shell("command -v sudo && ! sudo -n true 2>/dev/null")[0]:
        config.SUDO_PASSWORD = console.sudo_password(str(login))
    config.SUDO = True
    if not (tried := session.shell("true"))[0]:
        raise PigeonError(f"{login} is not root and cannot use sudo: {tried[1]}")
    return session


def _cannot_connect(login: Login, error: PyinfraError) -> PigeonError:
    if "host key" in str(error).lower():
        return PigeonError(
            f"{login} does not show the pinned host key, {login.fingerprint}, so nothing was sent to it. "
            "If you changed the key yourself, deploy again with --host-key and its new fingerprint."
        )
    return Unavailable(
        f"Cannot log in to {login}: {error}. "
        "It takes a key from your agent, or one without a passphrase from ~/.ssh or --ssh-key."
    )
