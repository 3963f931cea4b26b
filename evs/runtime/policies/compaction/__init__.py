"""Replace the older part of a context by a summary.

`timing` says when, `plan` chooses the cut, near one of the `boundaries`, and `engine` carries it
out. `state` is what passes from one summary to the next, and `summary` writes the text.
"""
