"""`pigeon oracle`: how good the predictions have been, and what was learned."""

import json
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.store import learning


def oracle(
    config: ConfigOption = None,
    as_json: JsonOption = False,
    limit: LimitOption = 10,
    export: Annotated[bool, typer.Option("--export", help="Print every prediction as JSON Lines.")] = False,
) -> None:
    """Show the Oracle's accuracy, its latest misses and its lessons."""
    db = open_context(config).db
    if export:
        for call in learning.calls(db):
            print(json.dumps(call))
        return
    tally, misses, lessons = learning.tally(db), learning.misses(db, limit), learning.lessons(db)[:limit]
    decided = tally["correct"] + tally["wrong"]
    accuracy = tally["correct"] / decided if decided else None
    if as_json:
        print_json(tally | {"accuracy": accuracy, "misses": misses, "lessons": lessons})
        return
    shown = "nothing scored yet" if accuracy is None else f"{accuracy:.0%} ({tally['correct']} of {decided})"
    print_fields({"accuracy": shown} | tally)
    print("\nMisses")
    print_rows(misses, ("scored_at", "job_id", "verdict", "exit_code", "title"), as_json=False, empty="None.")
    print("\nLessons")
    print_rows(lessons, ("updated_at", "status", "confirmations", "text"), as_json=False, empty="None.")
