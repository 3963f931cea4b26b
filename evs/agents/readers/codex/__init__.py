"""Codex's rollouts."""

from evs.agents.readers.codex.reader import Codex

__all__ = ["Codex"]
