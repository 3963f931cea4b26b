"""Conversations of the OpenHands SDK: a folder with a state file and a file for each event."""

from evs.agents.readers.openhands.reader import OpenHands

__all__ = ["OpenHands"]
