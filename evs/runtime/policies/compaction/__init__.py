"""Replace the older part of a context by a summary.

`plan` chooses the cut and `engine` carries it out. `state` is what passes from one summary to the
next, and `summary` writes the text.
"""
