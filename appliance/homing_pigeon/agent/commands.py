"""The few messages that the agent answers without its model. None is recorded, so `/forget` leaves no trace."""

import re

from homing_pigeon.agent.failures import explain_failure
from homing_pigeon.agent.history import ConversationFile
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.memory.commands import add_fact, correct_fact, forget_facts, list_facts
from homing_pigeon.agent.models import request_budget
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.errors import PigeonError

_FACTS_IN_A_CHAT = 50
_COMMAND = re.compile(r"/(new|stop|help|start)(?:@\w+)?", re.I)
_MEMORY_COMMAND = re.compile(r"/(memory|remember|correct|forget)(?:@\w+)?(?:\s+(.*))?", re.I | re.S)
_NOTHING_TO_STOP = "I was not working on anything. To end every job on the box, run `pigeon pause` there."
_MEMORY_IS_OFF = "\nThe memory is turned off (memory.enabled in agent.json), so I use no fact."
_HELP = """\
Tell me what to do, and I do it on your box.
/new starts this conversation afresh.
/stop ends what I am working on.
/memory lists what I remember, and /memory WORDS only the facts with those words.
/remember TEXT adds a fact.
/correct NUMBER TEXT replaces one.
/forget NUMBER removes one or several, and /forget all every one.
Today I have made {spent} of {limit} requests to the model."""


def command_of(message: OwnerMessage) -> str | None:
    """The name of a command that takes no words, if the whole message is one."""
    found = _COMMAND.fullmatch(message.text.strip())
    return found[1].lower() if found else None


def run_command(home: AgentHome, message: OwnerMessage) -> str | None:
    """Carry out a command between turns, and return its reply or its failure. None if the message is for the model."""
    try:
        if found := _MEMORY_COMMAND.fullmatch(message.text.strip()):
            reply = _on_memory(home, found[1].lower(), found[2] or "")
            return reply if home.settings.memory.enabled else reply + _MEMORY_IS_OFF
        return (name := command_of(message)) and _on_conversation(home, name, message.conversation)
    except (PigeonError, OSError) as error:
        return explain_failure(error, home)


def _on_conversation(home: AgentHome, name: str, conversation: str) -> str:
    if name == "new":
        file = ConversationFile(home, conversation)
        file.replace("", archived=file.read()[1], kept=())
        return "This is a new conversation now."
    if name == "stop":
        return _NOTHING_TO_STOP
    budget = request_budget(home)
    return _HELP.format(spent=budget.spent(), limit=budget.limit)


def _on_memory(home: AgentHome, name: str, rest: str) -> str:
    if name == "memory":
        return list_facts(home, rest, _FACTS_IN_A_CHAT)
    if name == "remember":
        return add_fact(home, rest)
    if name == "forget":
        return forget_facts(home, rest)
    number, *words = rest.split() or [""]
    return correct_fact(home, number, " ".join(words))
