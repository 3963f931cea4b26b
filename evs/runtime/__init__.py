"""Decides what to write to a session.

`session` has the public objects. They work through a `handle`, and
every write goes through the `writer`. `request` exchanges messages with a model, `frames` and
`pins` take the steps, `tools` lets the model take them, and `markup` quotes text for a prompt.
`policies` keeps the budget, `system` the system context, and `simulation` replays both.
`note` gives a model the user's words back, and `cuts` shortens text.
`handoff` carries work to a new session, `workspace` snapshots files, `maintenance` tends the store.
"""
