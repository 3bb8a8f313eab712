"""All that `pigeon-deploy` prints and asks."""

import sys

import typer

from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.text import printable


def say(text: str = "", *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)  # much of it comes from a cloud or a host


def step(text: str) -> None:
    say(f"==> {text}")


def can_ask() -> bool:
    return sys.stdin.isatty()


def ask(question: str, *, otherwise: str, hidden: bool = False) -> str:
    """`otherwise` tells a script, which cannot answer, how to supply the value."""
    if not can_ask():
        raise UsageError(f"{question} is missing. {otherwise}")
    return str(typer.prompt(question, hide_input=hidden)).strip()


def confirm(question: str, *, otherwise: str = "Pass --yes to go ahead without being asked.") -> None:
    if not can_ask():
        raise UsageError(f"Nothing was changed. {otherwise}")
    if not typer.confirm(question):
        raise PigeonError("Nothing was changed.")
