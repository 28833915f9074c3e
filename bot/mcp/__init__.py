"""The client of MCP servers. Only `settings` and `login` can be imported without the SDK."""
