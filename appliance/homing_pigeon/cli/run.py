"""`pigeon run`."""

from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption


def run(
    config: ConfigOption = None,
    once: Annotated[bool, typer.Option("--once", help="Answer what is waiting, then exit.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would become of each waiting message, change nothing, and exit.")
    ] = False,
    allow_cleartext: Annotated[
        bool, typer.Option("--allow-cleartext", help="Also take jobs that are signed but not encrypted.")
    ] = False,
) -> None:
    """Take jobs until stopped. SIGTERM or Ctrl-C gives running jobs a grace period; a second one ends them."""
    from homing_pigeon.runner.start import run_box

    run_box(config, once=once, dry_run=dry_run, allow_cleartext=allow_cleartext)
