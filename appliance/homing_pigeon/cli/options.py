"""Options that many commands share, and the way to declare one without importing typer.

`main.load_command` turns these declarations into typer's own, and `quick` reads them as they are.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

Command = TypeVar("Command", bound=Callable[..., None])


class Option:
    """Stands for `typer.Option`, and takes the same arguments."""

    def __init__(self, *names: str, **details: Any) -> None:
        self.names, self.details = names, details


class Argument:
    """Stands for `typer.Argument`, and takes the same arguments."""

    def __init__(self, **details: Any) -> None:
        self.details = details


class Subcommands:
    """Stands for a `typer.Typer` of subcommands."""

    def __init__(self, help_text: str) -> None:
        self.help_text, self.commands = help_text, dict[str, Callable[..., None]]()

    def command(self, name: str = "") -> Callable[[Command], Command]:
        def add(function: Command) -> Command:
            self.commands[name or function.__name__] = function
            return function

        return add


ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="PATH", help="The config file. Default: $PIGEON_CONFIG, or the platform's."),
]
JobArgument = Annotated[str, Argument(metavar="JOB_ID", help="Its id, or a start of it that no other job has.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
LimitOption = Annotated[int, Option("--limit", "-n", min=1, max=10**9, help="The most rows to print.")]
