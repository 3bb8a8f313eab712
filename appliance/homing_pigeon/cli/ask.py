"""The Oracle's memory from the terminal: ask, search and note."""

import uuid
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import UsageError
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import memory
from homing_pigeon.owner.conversation import Conversations, Question
from homing_pigeon.owner.questions import search_words

_TERMINAL = "terminal"


def ask(question: Annotated[list[str], typer.Argument(metavar="QUESTION")], config: ConfigOption = None) -> None:
    """Ask about this box in plain words. With no local model, the answer is the records that match."""
    context = open_context(config)
    asked = Question(_TERMINAL, _TERMINAL, uuid.uuid4().hex, " ".join(question))
    print(Conversations(context, LocalModel(context, redactor_for), {}).ask(asked).text)


def search(
    words: Annotated[list[str], typer.Argument(metavar="WORDS")],
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Search jobs, alerts, briefs, lessons and notes. The best match is first."""
    if not (wanted := search_words(" ".join(words))).phrases:
        raise UsageError("Give at least one word to search for.")
    entries = memory.Memory(open_context(config)).find(wanted, limit)
    rows = [{"at": entry.at, "kind": entry.kind, "id": entry.ref, "text": entry.text} for entry in entries]
    if not as_json:
        rows = [row | {"text": " ".join(str(row["text"]).split())} for row in rows]
    print_rows(rows, ("at", "text"), as_json=as_json, empty="Nothing matches.")


def note(
    text: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]", help="Without it, list the notes.")] = None,
    forget: Annotated[int | None, typer.Option(metavar="ID", min=1, max=2**62, help="Remove this note.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell the Oracle something to remember. A note stays until you remove it."""
    db = open_context(config).db
    if forget:
        memory.forget_note(db, forget)
        print(f"Removed note {forget}.")
    if text:
        print(f"Kept as note {memory.add_note(db, ' '.join(text))}.")
    elif not forget:
        print_rows(memory.notes(db), ("id", "at", "text"), as_json=as_json, empty="There are no notes.")
