"""The async API: `session` wraps each call, `workers` runs it, and `dispatch` awaits the tools."""
