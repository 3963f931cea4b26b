"""Trajectories in ATIF, an exchange format for agents' runs."""

from evs.agents.readers.atif.reader import Atif

__all__ = ["Atif"]
