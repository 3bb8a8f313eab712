"""What the `pigeon agent` commands share."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.agent.home import HOME_ENV, AgentHome
from homing_pigeon.errors import Unavailable
from homing_pigeon.runner.logs import start_logging

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help=f"The agent's folder. Default: ${HOME_ENV}, or the platform's."),
]

_EXTRA = ("pydantic_ai", "pydantic_evals", "anthropic", "openai", "mcp", "apsw", "sqlite_vec", "fastembed", "parallel")


def require_extra() -> None:
    if not all(map(find_spec, _EXTRA)):
        raise Unavailable("`pigeon agent` needs the agent extra. In a checkout: pip install '.[agent]'")


def open_home(path: Path | None) -> AgentHome:
    """Check the extra and the settings, and start a log without secrets. Import the extra's libraries only after it."""
    require_extra()
    home = AgentHome(path)
    start_logging(home.secrets)
    return home
