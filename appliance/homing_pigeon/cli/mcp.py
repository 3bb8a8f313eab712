"""`pigeon mcp`."""

from importlib.util import find_spec

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.cli.sending import KeyOption, TransportOption
from homing_pigeon.config.loading import load_settings
from homing_pigeon.errors import Unavailable


def mcp(config: ConfigOption = None, key_id: KeyOption = "", transport: TransportOption = None) -> None:
    """Serve the box as MCP tools on stdin and stdout. The secret stays in this process, away from the model."""
    if find_spec("mcp") is None:
        raise Unavailable("`pigeon mcp` needs the mcp extra. In a checkout: pip install '.[mcp]'")
    from homing_pigeon.sender.mcp_server import build_server

    build_server(load_settings(config), key_id, transport).run()
