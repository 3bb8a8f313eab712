"""The owner's operations on the Oracle's memory and on pages. They are served like those in `control.operations`."""

import secrets
from typing import Any

from homing_pigeon.control.registry import Control, Limit, operation, operation_without_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.owner.results import Answer, MemoryEntry

_CHANNEL = "terminal"


@operation
def ask(control: Control, question: str, conversation: str = _CHANNEL) -> Answer:
    """Answer a question in plain words. A model sees the earlier turns of the same `conversation`."""
    from homing_pigeon.disclosure.redaction import redactor_for
    from homing_pigeon.llm.client import LocalModel
    from homing_pigeon.owner.conversation import Conversations, Question

    conversations = Conversations(control.context, LocalModel(control.context, redactor_for), {})
    return conversations.ask(Question(_CHANNEL, conversation, secrets.token_hex(16), question))


@operation
def search(control: Control, words: str, limit: Limit = 20) -> list[MemoryEntry]:
    """The records that hold any of the words, best match first."""
    from homing_pigeon.owner.memory import Memory
    from homing_pigeon.owner.questions import search_words

    if not (wanted := search_words(words)).phrases:
        raise UsageError("Give at least one word to search for.")
    return Memory(control.context).find(wanted, limit)


@operation_without_settings
def notes(control: Control) -> list[dict[str, Any]]:
    from homing_pigeon.owner import memory

    return memory.notes(control.db)


@operation_without_settings
def add_note(control: Control, text: str) -> int:
    """Returns the note's id."""
    from homing_pigeon.owner import memory

    return memory.add_note(control.db, text)


@operation_without_settings
def forget_note(control: Control, number: int) -> None:
    from homing_pigeon.owner import memory

    memory.forget_note(control.db, number)


@operation_without_settings
def pages(control: Control, limit: Limit = 20) -> list[dict[str, Any]]:
    """The latest pages, and whether each was delivered."""
    from homing_pigeon.owner.notifications import latest_pages

    return latest_pages(control.db, limit)
