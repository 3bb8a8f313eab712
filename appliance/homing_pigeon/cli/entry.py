"""The `pigeon` program. A plain `pigeon run` skips the command-line library, which a runner would hold for life."""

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
        case _:
            from homing_pigeon.cli.main import app

            app(prog_name="pigeon")


def _run(config: Path | None) -> None:
    from homing_pigeon.runner.start import run_box

    run_box(config)
