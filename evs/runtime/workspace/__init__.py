"""Snapshots of a project's files, kept in a git object store of evs's own."""
