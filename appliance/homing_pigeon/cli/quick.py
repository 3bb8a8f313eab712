"""Run a command that only reads without importing typer, which takes longer than the command itself.

Only a plain, correct command line is read here. Any other is left to typer, which prints the help or the fault.
"""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from homing_pigeon.cli.options import Argument, Option

# The words of each command, and its module and function. Every parameter is declared as in `options`.
QUICK_COMMANDS = {
    ("jobs",): "jobs:jobs",
    ("show",): "jobs:show",
    ("health",): "health:health",
    ("oracle",): "oracle:oracle",
    ("alerts",): "alerts:alerts",
    ("briefs",): "alerts:briefs",
    ("search",): "ask:search",
    ("key", "list"): "key_list:list_keys",
    ("grant", "list"): "grant_list:list_grants",
    ("config", "get"): "config_get:get",
}


def quick_command(words: list[str]) -> Callable[[], object] | None:
    """The call that these words ask for, or None if they need typer."""
    for name, target in QUICK_COMMANDS.items():
        if tuple(words[: len(name)]) == name:
            module, _, attribute = target.partition(":")
            function = getattr(import_module(f"homing_pigeon.cli.{module}"), attribute)
            try:
                return partial(function, **_read_arguments(function, words[len(name) :]))
            except (LookupError, ValueError):
                return None
    return None


def _read_arguments(function: Callable[..., object], words: list[str]) -> dict[str, Any]:
    """Raises LookupError for an unknown option or a missing value, and ValueError for a wrong or spare one."""
    options: dict[str, tuple[str, Any, Option]] = {}
    arguments = []
    for name, hint in inspect.get_annotations(function).items():
        match get_args(hint):
            case (kind, Option() as option):
                options |= dict.fromkeys(option.names or [f"--{name.replace('_', '-')}"], (name, kind, option))
            case (kind, Argument()):
                arguments.append((name, kind))
    values: dict[str, Any] = {}
    positional = []
    while words:
        if (word := words.pop(0)).startswith("-"):
            name, kind, option = options[word]
            values[name] = True if kind is bool else _convert(words.pop(0), kind, option)
        else:
            positional.append(word)
    if positional and [kind for _, kind in arguments] == [list[str]]:
        return values | {arguments[0][0]: positional}
    return values | {name: word for (name, _), word in zip(arguments, positional, strict=True)}


def _convert(word: str, kind: Any, option: Option) -> object:
    if kind in (str, str | None):
        return word
    if kind == Path | None:
        return Path(word)
    if (
        kind is int
        and word.isascii()
        and word.isdigit()
        and option.details["min"] <= int(word) <= option.details["max"]
    ):
        return int(word)
    raise ValueError(word)
