"""The resident assistant: a sender whose tools are the box's MCP tools. It needs the `agent` extra."""

import os

# Otherwise pydantic-ai prints a banner into the chat, and asks its makers' server for newer versions.
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
