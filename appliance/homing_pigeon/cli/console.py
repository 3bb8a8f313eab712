"""`pigeon console`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.errors import Unavailable

CONSOLE_MODULES = ("jinja2", "starlette", "uvicorn")
PortOption = Annotated[int, typer.Option(min=0, max=65_535, help="The console's loopback port. 0 takes a free one.")]
OpenOption = Annotated[bool, typer.Option("--open/--no-open", help="Open the console in your browser.")]


def console(port: PortOption = 0, open_browser: OpenOption = True, config: ConfigOption = None) -> None:
    """Watch the box, approve jobs and review changes in a browser. It serves on loopback until you stop it."""
    if not all(map(find_spec, CONSOLE_MODULES)):
        raise Unavailable("`pigeon console` needs the console extra. In a checkout: pip install '.[console]'")
    from homing_pigeon.console.server import serve

    serve(config, port, open_browser=open_browser)
