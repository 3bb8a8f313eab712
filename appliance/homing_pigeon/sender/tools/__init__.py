"""The MCP tools: what each takes, how it reaches the box, and what the model is shown."""
