"""`pigeon agent quality`."""

import signal
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.quality.status import history_state, quality_status, review_of, summary
from homing_pigeon.agent.quality.store import open_store
from homing_pigeon.cli.agent_home import HomeOption, open_home
from homing_pigeon.cli.options import JsonOption, LimitOption
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.text import one_line

app = typer.Typer(help="Score the agent's finished turns, and propose repairs for review.")

TurnArgument = Annotated[str | None, typer.Argument(metavar="TURN", help="A turn's id, or a start of it.")]


@app.command()
def once(home: HomeOption = None) -> None:
    """Score the turns that have no review yet, within today's budgets. Exits with 1 after an error."""
    said, errors = _run_pass(open_home(home))
    if not said:
        print("There is nothing new to score.")
    raise typer.Exit(int(errors > 0))


@app.command()
def serve(home: HomeOption = None) -> None:
    """Score turns as they finish, until stopped."""
    opened, seen = open_home(home), None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            if (state := history_state(opened)) != seen:
                seen = state
                _run_pass(opened)
            time.sleep(opened.settings.quality.interval_sec)


@app.command()
def status(
    turn: TurnArgument = None, limit: LimitOption = 20, as_json: JsonOption = False, home: HomeOption = None
) -> None:
    """Show today's spending and the newest reviews, or one turn's scores with their evidence."""
    opened = open_home(home)
    found = review_of(opened, turn) if turn else quality_status(opened, limit)
    if as_json:
        print_json(found)
    elif turn:
        _print_review(found)
    else:
        rows = [review | {"scores": summary(review)} for review in found.pop("reviews")]
        print_fields(found)
        print()
        print_rows(rows, ("turn", "at", "state", "repair", "scores"), as_json=False, empty="No turn has a review yet.")


@app.command()
def retry(turn: TurnArgument = None, home: HomeOption = None) -> None:
    """Try again the reviews that met an error and the repairs that did not work, of one turn or of all."""
    opened = open_home(home)
    with open_store(opened) as store:
        reviews, repairs = store.retry(store.find_turn(turn) if turn else None)
    print(f"Reviews to try again: {reviews}. Repairs: {repairs}.", flush=True)
    if reviews or repairs:
        raise typer.Exit(int(_run_pass(opened)[1] > 0))


def _run_pass(home: AgentHome) -> tuple[int, int]:
    """Returns how many lines were printed, and how many errors were met."""
    from homing_pigeon.agent.quality.scoring import QualityPass

    lines = []

    def say(line: str) -> None:
        lines.append(line)
        print(one_line(line), flush=True)

    with open_store(home) as store:
        (work := QualityPass(home, store, say)).run()
    return len(lines), work.errors


def _print_review(review: dict[str, Any]) -> None:
    print_fields(review | {"scores": None})
    for name, each in review["scores"].items():
        score = "no score" if each["score"] is None else f"{each['score']:.2f}, confidence {each['confidence']:.2f}"
        print(f"\n{name}: {score}\n  {one_line(each['reason'])}")
        for quote in each["evidence"]:
            print(f"  > {one_line(quote['text'])}")
