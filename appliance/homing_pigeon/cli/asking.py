"""Questions for the person at the terminal. With no terminal, a flag has to give the answer."""

import sys
from collections.abc import Callable
from pathlib import Path

from homing_pigeon.errors import UsageError
from homing_pigeon.system.home import expand_home
from homing_pigeon.text import printable

MAX_SECRET_BYTES = 16_384


def at_a_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def tell(text: str) -> None:
    """Print to standard error, which leaves standard output to `--json`."""
    print(printable(text), file=sys.stderr, flush=True)


def ask(
    question: str, flag: str, *, default: str | None = None, hidden: bool = False, valid: Callable[[str], bool] = bool
) -> str:
    import typer

    if not at_a_terminal():
        if default is None:
            raise UsageError(f"{question}: not given, and there is no terminal to ask at. Pass {flag}.")
        return default
    while not valid(answer := str(typer.prompt(question, default, hide_input=hidden, err=True)).strip()):
        tell("That does not look right. Try again.")
    return answer


def confirm(question: str, *, default: bool) -> bool:
    """Ask a yes-or-no question. Without a terminal the answer is no."""
    import typer

    return at_a_terminal() and typer.confirm(question, default, err=True)


def read_secret(file: Path) -> str:
    """Read a one-line secret from a file. `-` is standard input."""
    with open(0 if str(file) == "-" else expand_home(file), "rb", closefd=str(file) != "-") as stream:
        content = stream.read(MAX_SECRET_BYTES + 1)
    secret = content.decode("utf-8-sig", "replace").strip()
    if len(content) > MAX_SECRET_BYTES or not secret or not secret.isprintable() or "\ufffd" in secret:
        raise UsageError(f"{file} must hold the secret alone, as one line of UTF-8 text.")
    return secret
