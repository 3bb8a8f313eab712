"""Print to the owner's terminal, and ask questions there."""

import sys
from functools import cache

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
    """Ask for a value. With no terminal, fail with `otherwise`, which says how a script can supply it."""
    if not can_ask():
        raise UsageError(f"{question} is missing. {otherwise}")
    return str(typer.prompt(question, hide_input=hidden, err=True)).strip()


@cache
def sudo_password(destination: str) -> str:
    """Ask for a host's sudo password, once for all the logins of one run."""
    otherwise = "Run this in a terminal, or log in as a user who needs none."
    return ask(f"The sudo password for {destination}", otherwise=otherwise, hidden=True)


def confirm(question: str, *, otherwise: str = "Pass --yes to go ahead without being asked.") -> None:
    if not can_ask():
        raise UsageError(f"Nothing was changed. {otherwise}")
    if not typer.confirm(question):
        raise PigeonError("Nothing was changed.")
