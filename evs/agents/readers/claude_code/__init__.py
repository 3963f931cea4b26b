"""Claude Code's logs: `layout` finds the files, `session` reads them, `conversation` a thread."""
