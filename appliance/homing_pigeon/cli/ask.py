"""`pigeon ask`, `search` and `note`."""

from typing import Annotated

from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, LimitOption, Option
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.owner import operations


def ask(question: Annotated[list[str], Argument(metavar="QUESTION")], config: ConfigOption = None) -> None:
    """Ask about this box in plain words. With no local model, the answer is the records that match."""
    with open_box(config) as client:
        print(client.call(operations.ask, " ".join(question)).text)


def search(
    words: Annotated[list[str], Argument(metavar="WORDS")],
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Search jobs, alerts, briefs, lessons and notes. The best match is first."""
    with open_box(config, quiet=as_json) as client:
        entries = client.call(operations.search, " ".join(words), limit)
    rows = [{"at": entry.at, "kind": entry.kind, "id": entry.ref, "text": entry.text} for entry in entries]
    if not as_json:
        rows = [row | {"text": " ".join(str(row["text"]).split())} for row in rows]
    print_rows(rows, ("at", "text"), as_json=as_json, empty="Nothing matches.")


def note(
    text: Annotated[list[str] | None, Argument(metavar="[TEXT]", help="Without it, list the notes.")] = None,
    forget: Annotated[int | None, Option(metavar="ID", min=1, max=2**62, help="Remove this note.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell the Oracle something to remember. A note stays until you remove it."""
    with open_box(config, quiet=as_json) as client:
        if forget:
            client.call(operations.forget_note, forget)
            print(f"Removed note {forget}.")
        if text:
            print(f"Kept as note {client.call(operations.add_note, ' '.join(text))}.")
        elif not forget:
            print_rows(
                client.call(operations.notes), ("id", "at", "text"), as_json=as_json, empty="There are no notes."
            )
