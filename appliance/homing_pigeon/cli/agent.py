"""`pigeon agent`."""

import asyncio

import typer

from homing_pigeon.cli import agent_memory, agent_quality
from homing_pigeon.cli.agent_eval import evaluate
from homing_pigeon.cli.agent_home import HomeOption, open_home
from homing_pigeon.cli.agent_init import init
from homing_pigeon.errors import ConfigError

app = typer.Typer(help="Run the resident assistant, which you talk to and which works through the box.")
app.command()(init)
app.command("eval")(evaluate)
app.add_typer(agent_quality.app, name="quality")
app.add_typer(agent_memory.app, name="memory")


@app.command()
def run(home: HomeOption = None) -> None:
    """Answer you on Telegram and by mail, until stopped."""
    opened = open_home(home)
    with opened.locked():
        if not (opened.settings.telegram or opened.settings.mail):
            raise ConfigError(
                "The agent has no way to hear you. Run `pigeon agent init` again with --telegram-token-file or"
                " --mailbox, or talk to it with `pigeon agent chat`."
            )
        from homing_pigeon.agent.service import serve_until_stopped

        asyncio.run(serve_until_stopped(opened))


@app.command()
def chat(home: HomeOption = None) -> None:
    """Talk to the agent here. Each line is a message, until the input ends."""
    opened = open_home(home)
    with opened.locked():
        from homing_pigeon.agent.terminal import chat_in_terminal

        asyncio.run(chat_in_terminal(opened))
