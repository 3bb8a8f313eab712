"""`pigeon console`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.errors import Unavailable


def console(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The loopback port. 0 takes a free one.")] = 0,
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in your browser.")] = True,
    config: ConfigOption = None,
) -> None:
    """Watch the box, approve jobs and review changes in a browser. It serves on loopback until you stop it."""
    if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
        raise Unavailable("`pigeon console` needs the console extra. In a checkout: pip install '.[console]'")
    from homing_pigeon.console.server import serve

    serve(config, port, open_browser=open_browser)
