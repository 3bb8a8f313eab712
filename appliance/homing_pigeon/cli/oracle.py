"""`pigeon oracle`: how good the predictions have been, and what was learned."""

import json
from dataclasses import asdict
from typing import Annotated

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption, Option
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import records


def oracle(
    config: ConfigOption = None,
    as_json: JsonOption = False,
    limit: LimitOption = 10,
    export: Annotated[bool, Option("--export", help="Print every prediction as JSON Lines.")] = False,
) -> None:
    """Show the Oracle's accuracy, its latest misses and its lessons."""
    with open_box(config, quiet=as_json or export) as client:
        if export:
            for prediction in client.call(records.predictions):
                print(json.dumps(prediction))
        elif as_json:
            record = asdict(client.call(records.oracle, limit))
            print_json(record.pop("tally") | record)
        else:
            _print_record(client.call(records.oracle, limit))


def _print_record(record: records.OracleRecord) -> None:
    accuracy, correct = "nothing scored yet", record.tally["correct"]
    if record.accuracy is not None:
        accuracy = f"{record.accuracy:.0%} ({correct} of {correct + record.tally['wrong']})"
    print_fields({"accuracy": accuracy} | record.tally)
    print("\nMisses")
    print_rows(record.misses, ("scored_at", "job_id", "verdict", "exit_code", "title"), as_json=False, empty="None.")
    print("\nLessons")
    print_rows(record.lessons, ("updated_at", "status", "confirmations", "text"), as_json=False, empty="None.")
