"""A project's working context as plain files, and the boot text for a fresh agent.

`model` is what is handed over, and `extract` takes it from a session. `folder` and `markdown` are
the files' format. `save` saves and loads them, and `boot` makes the boot text.
"""
