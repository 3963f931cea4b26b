"""What changed between two lists of messages, for agents that log only the new list.

`diff` pairs the messages and drafts the events; the readers, the recorder and the OpenCode plugin
all use it. For raw requests, which have no ids, `mirror` keeps a frame equal to the latest
request, with `heuristics` for what the wording alone can tell.
"""
