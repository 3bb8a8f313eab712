"""Runs recipes on one host through pyinfra's API, with our own progress lines and errors."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from paramiko import SSHException
from pyinfra.api.command import StringCommand
from pyinfra.api.config import Config
from pyinfra.api.exceptions import ConnectError, PyinfraError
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


class Session:
    def __init__(self, state: State, host: Host) -> None:
        self._state, self._host = state, host

    def inspect(self, deployment: str) -> layout.Machine:
        return layout.inspect(self._host, deployment)

    def shell(self, command: str) -> tuple[bool, str]:
        ok, output = self._host.run_shell_command(StringCommand(command), _sudo=self._state.config.SUDO)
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
def connect(login: Login) -> Iterator[Session]:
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
            with ctx_state.use(state), ctx_host.use(host):
                host.connect(raise_exceptions=True)
                state.activate_host(host)
                yield _as_root(Session(state, host), state, login)
        except ConnectError as error:
            raise _cannot_connect(login, error) from error
        except (PyinfraError, SSHException, EOFError, ConnectionError) as error:
            raise Unavailable(f"Lost touch with {login}: {error}. Run the command again to resume.") from error
        finally:
            host.disconnect()
            if client := getattr(host.connector, "client", None):  # pyinfra leaves it open
                client.close()


def _as_root(session: Session, state: State, login: Login) -> Session:
    state.config.SUDO = not session.shell('[ "$(id -u)" = 0 ]')[0]
    if state.config.SUDO and not (tried := session.shell("true"))[0]:
        raise PigeonError(f"{login} is not root and cannot use sudo: {tried[1]}")
    return session


def _cannot_connect(login: Login, error: ConnectError) -> PigeonError:
    if "host key" in str(error).lower():
        return PigeonError(
            f"{login} does not show the pinned host key, {login.fingerprint}, so nothing was sent to it. "
            "If you changed the key yourself, deploy again with --host-key and its new fingerprint."
        )
    return Unavailable(f"Cannot log in to {login}: {error}. It takes a key from your agent, ~/.ssh or --ssh-key.")
