"""Snapshots of a project's files, kept in a git object store of evs's own.

`workspace` is the entry point. `scan` finds the files, `snapshots` stores, compares
and restores them, `steps` ties snapshots to a session's frames, and `erasure` searches them.
"""
