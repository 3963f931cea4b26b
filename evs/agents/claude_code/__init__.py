"""The Claude Code plugin: its installer, its hooks, and the removal of popped frames."""
