"""The owner's commands on the memory, for a terminal and for chat. No model takes part, and no tool can call them."""

import re
from datetime import datetime

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.memory.store import FactStore, RememberedFact
from homing_pigeon.agent.redaction import agent_redactor
from homing_pigeon.disclosure.redaction import MARK, Redactor
from homing_pigeon.errors import UsageError
from homing_pigeon.text import one_line

MAX_FACT_CHARS = 300

_NUMBER = re.compile(r"#?([0-9]{1,15})[.:]?")


def open_store(home: AgentHome) -> FactStore:
    return FactStore(home.path / "memory.db")


def checked_fact(text: str, redactor: Redactor) -> str:
    """The text as one plain line. Raises UsageError if it may not be kept."""
    fact = " ".join(text.split())
    if not 0 < len(fact) <= MAX_FACT_CHARS:
        raise UsageError(f"A fact is a sentence of 1 to {MAX_FACT_CHARS} characters.")
    if MARK.search(redactor.text(fact).encode()) or "[secret]" in fact:  # the mark of `AgentHome.without_secrets`
        raise UsageError("That looks as if it holds a secret, so it was not kept.")
    return one_line(fact)


def describe_fact(fact: RememberedFact) -> str:
    return f"{fact.number}. {fact.text} ({datetime.fromtimestamp(fact.stated_at).astimezone():%Y-%m-%d})"


def list_facts(home: AgentHome, words: str = "", limit: int | None = None) -> str:
    wanted = words.casefold().split()
    facts = [fact for fact in open_store(home).all() if all(word in fact.text.casefold() for word in wanted)]
    if not facts:
        return "No fact has those words." if wanted else "Nothing is remembered."
    lines = list(map(describe_fact, facts[-limit:] if limit else facts))
    if left_out := len(facts) - len(lines):
        lines.append(
            f"{left_out} earlier facts are left out. Add words to look for, or use `pigeon agent memory list`."
        )
    return "\n".join(lines)


def add_fact(home: AgentHome, text: str) -> str:
    return f"Remembered as fact {open_store(home).add(checked_fact(text, agent_redactor(home)), typed=True)}."


def correct_fact(home: AgentHome, number: str, text: str) -> str:
    open_store(home).correct(which := _number(number), checked_fact(text, agent_redactor(home)))
    return f"Corrected fact {which}."


def forget_facts(home: AgentHome, numbers: str) -> str:
    store = open_store(home)
    if numbers.strip().lower() == "all":
        chosen = {fact.number for fact in store.all()}
    else:
        chosen = set(map(_number, numbers.replace(",", " ").split() or [""]))
    store.forget(chosen)
    return (
        f"Forgot {len(chosen)} fact{'s' * (len(chosen) != 1)}."
        " What was said in a conversation stays in its history; /new starts one afresh."
    )


def _number(word: str) -> int:
    if not (found := _NUMBER.fullmatch(word)):
        raise UsageError("Name a fact by its number, which /memory and `pigeon agent memory list` show.")
    return int(found[1])
