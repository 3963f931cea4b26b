"""The outside world: log readers, plugins, MCP and model SDKs."""
