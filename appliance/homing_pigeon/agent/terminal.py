"""Talk to the agent in a terminal, a line at a time."""

import sys

from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.text import printable


async def chat_in_terminal(home: AgentHome) -> None:
    async with open_assistant(home) as assistant:
        for line in sys.stdin:
            if text := line.strip():
                turn = await assistant.answer(OwnerMessage("terminal", text))
                print(printable(turn.reply), flush=True)
                await assistant.finish(turn)
