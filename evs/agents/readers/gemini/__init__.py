"""Gemini CLI's chats: one JSON document in earlier versions, JSON Lines in later ones."""

from evs.agents.readers.gemini.reader import Gemini

__all__ = ["Gemini"]
