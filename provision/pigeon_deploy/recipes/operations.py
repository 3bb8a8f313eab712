"""The pyinfra operations that the recipes add to pyinfra's own."""

import hashlib
from collections.abc import Generator
from importlib import resources
from string import Template

from pyinfra.api.command import StringCommand
from pyinfra.api.operation import OperationMeta, operation
from pyinfra.context import host
from pyinfra.facts.server import Command
from pyinfra.operations import apt, server


def template(file: str, **values: object) -> str:
    return Template(resources.files(__package__).joinpath("files", file).read_text()).substitute(values)


def holds(condition: str) -> bool:
    """Whether a shell condition, which must change nothing, is true on the host."""
    return bool(host.get_fact(Command, f"if {{ {condition}; }} >/dev/null 2>&1; then echo yes; fi"))


def unless(step: str, condition: str, command: str) -> OperationMeta:
    return _unless(condition=condition, command=StringCommand(command), name=step)


def after(step: str, change: OperationMeta, command: str) -> None:
    server.shell(commands=[command], name=step, _if=change.did_change)


def written(step: str, path: str, text: str, *, mode: str = "644", owner: str = "0:0") -> OperationMeta:
    """Write a file if it differs. Unlike `files.put`, this never puts the text in /tmp or where others can read it."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    is_current = f'[ "$(stat -c %a,%u:%g {path}),$(sha256sum <{path})" = "{mode},{owner},{digest}  -" ]'
    new = f"{path}~"  # apt, sshd, systemd and AppArmor all ignore such a name
    finish = f"chown {owner} {new} && chmod {mode} {new} && sync {new} && mv {new} {path}"
    write = StringCommand(f"umask 077 && cat >{new} && {finish}", _stdin=text)
    return _unless(condition=is_current, command=write, name=step)


@operation()
def _unless(condition: str, command: StringCommand) -> Generator[StringCommand, None, None]:
    if not holds(condition):
        yield command


def install_missing(package_by_program: dict[str, str]) -> None:
    """Install the package of each program that is missing. A program may come from another: Docker has a runc."""
    if missing := [package for program, package in package_by_program.items() if not holds(f"command -v {program}")]:
        apt.packages(
            name=f"Install {' and '.join(missing)}",
            packages=missing,
            update=True,
            no_recommends=True,
            extra_install_args="--no-remove",
            _retries=5,  # a machine that has just started is often running apt itself
            _retry_delay=10,
        )
