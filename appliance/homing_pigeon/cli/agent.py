"""`pigeon agent`."""

import typer

from homing_pigeon.cli import agent_memory
from homing_pigeon.cli.agent_home import HomeOption, open_home
from homing_pigeon.cli.agent_init import init

app = typer.Typer(help="Run the resident assistant, which you talk to and which works through the box.")
app.command()(init)
app.add_typer(agent_memory.app, name="memory")


@app.command()
def chat(home: HomeOption = None) -> None:
    """Talk to the agent here. Each line is a message, until the input ends."""
    opened = open_home(home)
    import asyncio

    from homing_pigeon.agent.terminal import chat_in_terminal

    asyncio.run(chat_in_terminal(opened))
