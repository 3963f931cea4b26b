"""Importing logs: finding them, matching them against the store, and writing what is new."""
