"""`pigeon agent init`: give the resident assistant a home, a model and a key of the running box."""

from typing import Annotated

import typer

from homing_pigeon.agent.home import AgentHome, parse_agent_settings
from homing_pigeon.cli.agent_home import HomeOption, require_extra
from homing_pigeon.cli.connect_setup import choose_key, sender_file, write_settings
from homing_pigeon.cli.connect_trial import await_settings
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import load
from homing_pigeon.control.client import ControlClient
from homing_pigeon.sender.sender_config import client_config


def init(
    model: Annotated[str, typer.Option("--model", metavar="NAME", help="The model.")],
    base_url: Annotated[str, typer.Option(metavar="URL", help="An OpenAI-compatible server.")],
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Set up the agent on the running box."""
    require_extra()
    folder, loaded = AgentHome(home), load(config)
    values = {"model": {"name": model, "base_url": base_url}}
    parse_agent_settings(values, "The settings")
    key = choose_key(loaded.settings, "agent", readable=False)
    write_settings(loaded, key, {}, None, local=True)
    await_settings(ControlClient(config), "file")
    sender = client_config(load(config).settings.replacing({"transports": ["file"]}), key)
    write_config(sender_file(loaded.settings, key.name), sender)
    write_config(folder.sender_file, sender)
    write_config(folder.settings_file, values)
