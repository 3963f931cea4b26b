"""Adapters for agent frameworks. Each converts messages, and `hook` does the rest.

The modules that import a framework are loaded only by those who use it.
"""
