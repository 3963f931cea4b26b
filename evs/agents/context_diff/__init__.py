"""What changed between two lists of messages, for agents that log only the new list.

`diff` pairs the messages and drafts the events; the readers, the recorder and the OpenCode plugin
all use it. `managed` keeps a session in step with a client that holds its own history, for the
framework adapters and `evs run`; `reconcile` follows the changes that such a client makes.
"""
