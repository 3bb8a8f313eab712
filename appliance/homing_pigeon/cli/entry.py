"""The `pigeon` program.

Two kinds of command skip the command-line library: a plain `pigeon run`, which would hold it in memory for life, and
those that only read, which would spend most of their time importing it.
"""

import sys
from pathlib import Path

from homing_pigeon.cli.process import run_as_process


def main() -> None:
    run_as_process(_dispatch)


def _dispatch() -> None:
    match sys.argv[1:]:
        case ["run"]:
            _run(None)
        case ["run", "--config", path] if path:
            _run(Path(path))
        case words:
            from homing_pigeon.cli.quick import quick_command

            (quick_command(words) or _parse_and_run)()


def _parse_and_run() -> None:
    from homing_pigeon.cli.main import app

    app(prog_name="pigeon")


def _run(config: Path | None) -> None:
    from homing_pigeon.runner.start import run_box

    run_box(config)
