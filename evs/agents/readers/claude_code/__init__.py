"""Claude Code's logs: `reader` finds the files, `session` reads them, `conversation` a thread."""
