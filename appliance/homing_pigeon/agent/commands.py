"""The few messages that the agent answers without its model."""

import re

from homing_pigeon.agent.history import ConversationFile
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.memory.commands import CHAT_HELP
from homing_pigeon.agent.models import request_budget
from homing_pigeon.agent.turns import OwnerMessage

_NOTHING_TO_STOP = "I was not working on anything. To end every job on the box, run `pigeon pause` there."
_COMMAND = re.compile(r"/(new|stop|help|start)(@\w+)?", re.I)
_HELP = """\
Tell me what to do, and I do it on your box.
/new starts this conversation afresh.
/stop ends what I am working on.
{memory}
Today I have made {spent} of {limit} requests to the model."""


def command_of(message: OwnerMessage) -> str | None:
    found = _COMMAND.fullmatch(message.text.strip())
    return found[1].lower() if found else None


def run_command(home: AgentHome, message: OwnerMessage) -> str | None:
    """Carry out a command between turns, and return its reply. None if the message is for the model."""
    match command_of(message):
        case None:
            return None
        case "new":
            file = ConversationFile(home, message.conversation)
            file.replace("", archived=file.read()[1], kept=())
            return "This is a new conversation now."
        case "stop":
            return _NOTHING_TO_STOP
        case _:
            budget = request_budget(home)
            return _HELP.format(memory=CHAT_HELP, spent=budget.spent(), limit=budget.limit)
