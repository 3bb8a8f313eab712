"""The gateway: one key's MCP tools over HTTP, behind an OAuth sign-in that the owner confirms with a pairing code."""
