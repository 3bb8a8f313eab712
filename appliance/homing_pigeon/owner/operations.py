"""The owner's operations on the Oracle's memory and on pages. They are served like those in `control.operations`."""

import uuid
from typing import Any

from homing_pigeon.control.registry import Control, Limit, operation, operation_without_settings
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import UsageError
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import memory
from homing_pigeon.owner.answers import Answer
from homing_pigeon.owner.conversation import Conversations, Question
from homing_pigeon.owner.notifications import latest_pages
from homing_pigeon.owner.questions import search_words

_CHANNEL = "terminal"


@operation
def ask(control: Control, question: str, conversation: str = _CHANNEL) -> Answer:
    """Answer a question in plain words. A model sees the earlier turns of the same `conversation`."""
    conversations = Conversations(control.context, LocalModel(control.context, redactor_for), {})
    return conversations.ask(Question(_CHANNEL, conversation, uuid.uuid4().hex, question))


@operation
def search(control: Control, words: str, limit: Limit = 20) -> list[memory.MemoryEntry]:
    """The records that hold any of the words, best match first."""
    if not (wanted := search_words(words)).phrases:
        raise UsageError("Give at least one word to search for.")
    return memory.Memory(control.context).find(wanted, limit)


@operation_without_settings
def notes(control: Control) -> list[dict[str, Any]]:
    return memory.notes(control.db)


@operation_without_settings
def add_note(control: Control, text: str) -> int:
    """Returns the note's id."""
    return memory.add_note(control.db, text)


@operation_without_settings
def forget_note(control: Control, number: int) -> None:
    memory.forget_note(control.db, number)


@operation_without_settings
def pages(control: Control, limit: Limit = 20) -> list[dict[str, Any]]:
    """The latest pages, and whether each was delivered."""
    return latest_pages(control.db, limit)
