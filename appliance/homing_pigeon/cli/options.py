"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="PATH", help="The config file. Default: $PIGEON_CONFIG, or the platform's."),
]
JobArgument = Annotated[str, typer.Argument(metavar="JOB_ID", help="Its id, or a start of it that no other job has.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LimitOption = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="The most rows to print.")]
