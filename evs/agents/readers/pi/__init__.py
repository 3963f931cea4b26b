"""pi's sessions: `reader` finds them, and `session` reads them, with `messages`."""
