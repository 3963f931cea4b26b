"""Decides what to write: sessions, policies, system context, hand-off and snapshots."""
