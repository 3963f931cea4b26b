"""Gemini CLI's chats, in JSON or JSON Lines: `reader` finds them, and `chat` reads them."""
