"""Run a command that lists or shows something without importing typer, which takes longer than the command itself.

Only a plain, correct command line is read here. Any other is left to typer, which prints the help or the fault.
"""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import NoneType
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
    ("note",): "ask:note",
    ("approve",): "approval:approve",
    ("page",): "page:page",
    ("posture",): "posture:posture",
    ("grant", "list"): "grants:list_",
    ("services", "list"): "services:list_",
    ("workspace", "list"): "workspace:list_",
    ("workspace", "diff"): "workspace:diff",
    ("quarantine", "list"): "quarantine:list_",
    ("quarantine", "show"): "quarantine:show",
    ("inspect", "outbox"): "inspect:outbox",
    ("inspect", "refusals"): "inspect:refusals",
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
            values[name] = True if kind is bool else _convert(words.pop(0), kind, **option.details)
        else:
            positional.append(word)
    if positional and [kind for _, kind in arguments] == [list[str]]:
        return values | {arguments[0][0]: positional}
    if not positional and all(NoneType in get_args(kind) for _, kind in arguments):
        return values
    return values | {name: _convert(word, kind) for (name, kind), word in zip(arguments, positional, strict=True)}


def _convert(word: str, kind: Any, **details: Any) -> object:
    if kind in (str, str | None):
        return word
    if kind == Path | None:
        return Path(word)
    if kind is int and word.isascii() and word.isdigit() and details["min"] <= int(word) <= details["max"]:
        return int(word)
    raise ValueError(word)
