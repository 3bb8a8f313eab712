"""`pigeon agent memory`: see and change what the resident assistant remembers. It may be running or not."""

from typing import Annotated

import typer

from homing_pigeon.cli.agent_home import HomeOption, open_home

app = typer.Typer(help="See and change what the agent remembers about you.")

FactText = Annotated[list[str], typer.Argument(metavar="TEXT", help="The fact, as one sentence.")]


@app.command("list")
def list_(
    words: Annotated[list[str] | None, typer.Argument(help="Only the facts with all these words.")] = None,
    home: HomeOption = None,
) -> None:
    """List the facts, each with its number and the day on which you said it."""
    opened = open_home(home)
    from homing_pigeon.agent.memory.commands import list_facts

    print(list_facts(opened, " ".join(words or ())))


@app.command()
def add(text: FactText, home: HomeOption = None) -> None:
    """Add a fact."""
    opened = open_home(home)
    from homing_pigeon.agent.memory.commands import add_fact

    print(add_fact(opened, " ".join(text)))


@app.command()
def correct(
    number: Annotated[str, typer.Argument(help="The fact's number.")], text: FactText, home: HomeOption = None
) -> None:
    """Replace the text of a fact."""
    opened = open_home(home)
    from homing_pigeon.agent.memory.commands import correct_fact

    print(correct_fact(opened, number, " ".join(text)))


@app.command()
def forget(
    numbers: Annotated[list[str], typer.Argument(help="The facts' numbers, or `all`.")], home: HomeOption = None
) -> None:
    """Remove facts for good."""
    opened = open_home(home)
    from homing_pigeon.agent.memory.commands import forget_facts

    print(forget_facts(opened, " ".join(numbers)))
