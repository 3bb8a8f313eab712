"""What a command's redirections do to its streams and to files."""

from collections.abc import Iterator
from contextlib import contextmanager

from homing_pigeon.oracle.opinion.process import Input
from homing_pigeon.oracle.opinion.state import State
from homing_pigeon.oracle.opinion.status import Failed
from homing_pigeon.oracle.opinion.system_tools import reach
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.tree import Redirect


@contextmanager
def redirecting(shell: State, redirects: list[Redirect]) -> Iterator[None]:
    process = shell.process
    outer = process.stdin, process.stdout
    outputs: dict[str, list[str]] = {}
    try:
        for redirect in redirects:
            target = shell.text(redirect.target)
            if shell.bash and "<<" not in redirect.operator and target.startswith(("/dev/tcp/", "/dev/udp/")):
                reach(process, target[len("/dev/tcp/") :], target)
            elif redirect.operator.startswith("<") and redirect.operator != "<>":
                _read(shell, redirect, target)
            else:
                outputs |= _write(shell, redirect, target)
        yield
    finally:
        process.stdin, process.stdout = outer
        for path, output in outputs.items():
            if process.files.at(path).kind == "file":
                process.files.write(path, path, "".join(output), append=True)


def _read(shell: State, redirect: Redirect, target: str) -> None:
    if redirect.operator == "<":
        text = shell.process.need(target)
    else:
        text = {"<&": UNKNOWN, "<<<": f"{target}\n"}.get(redirect.operator, target)
    if redirect.descriptor in ("", "0"):
        shell.process.stdin = Input(text)


def _write(shell: State, redirect: Redirect, target: str) -> dict[str, list[str]]:
    """The file, if there is one, with the list that will collect its content."""
    process, output = shell.process, [UNKNOWN]
    if redirect.descriptor in ("", "1"):
        process.stdout = output = []
    if redirect.operator == ">&" or target == "/dev/null":
        return {}
    if "noclobber" in shell.options and redirect.operator == ">" and process.kind(target) == "file":
        raise Failed("file_exists", target)
    process.write(target, "", append=redirect.operator.endswith((">>", "<>")))
    return {process.path(target): output}
