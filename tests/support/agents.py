"""An agent's home made without `init`, and turns run in the test's own process, which saves a slow start."""

import asyncio
from contextlib import contextmanager
from pathlib import Path

from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.commands import run_command
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.config.file import write_config
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import box as operations
from tests.support.boxes import base_config


def make_home(folder, provider, runner=None, key=None, **settings):
    """With a Runner it sends with that box's default key, or with `key`. Without one, no job is answered.

    Memory is off unless asked for, since it makes a request of its own after each turn.
    """
    home, box = AgentHome(folder), runner.config if runner else base_config(folder / "no-box")
    (Path(box["base_dir"]) / "inbox").mkdir(parents=True, exist_ok=True)  # as on a box that has run before
    sender = {name: box[name] for name in ("base_dir", "transports", "transport_file") if name in box}
    if key:
        sender["additional_secrets"] = {key: box["additional_secrets"][key]}
    else:
        sender["shared_secret"] = box["shared_secret"]
    write_config(home.sender_file, sender)
    write_config(home.settings_file, {"model": provider.settings(), "memory": {"enabled": False}} | settings)
    return home


def chat_command(home, text):
    """The reply to a command such as /new, or None if the text is for the model."""
    return run_command(AgentHome(home.path), OwnerMessage("terminal", text))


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


@contextmanager
def paused(runner):
    control = ControlClient(runner.config_file)
    control.call(operations.pause)
    try:
        yield
    finally:
        control.call(operations.resume)
