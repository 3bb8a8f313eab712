"""An agent's home made without `init`, and turns run in the test's own process, which saves a slow start."""

import asyncio

from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.config.file import write_config
from tests.support.boxes import base_config


def make_home(folder, provider, runner=None, **settings):
    """With a Runner it sends with that box's default key. Without one, no job is answered.

    Memory is off unless asked for, since it makes a request of its own after each turn.
    """
    home, box = AgentHome(folder), runner.config if runner else base_config(folder / "no-box")
    names = ("base_dir", "shared_secret", "transports", "transport_file")
    write_config(home.sender_file, {name: box[name] for name in names if name in box})
    write_config(home.settings_file, {"model": provider.settings(), "memory": {"enabled": False}} | settings)
    return home


def talk(home, *texts, conversation="terminal"):
    """Start the assistant afresh, as after a restart, say each text, and return the turns."""

    async def converse():
        turns = []
        async with open_assistant(AgentHome(home.path)) as assistant:
            for text in texts:
                turns.append(await assistant.answer(OwnerMessage(conversation, text)))
                await assistant.finish(turns[-1])
        return turns

    return asyncio.run(converse())
