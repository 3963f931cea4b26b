"""Replace the older part of a context by a summary.

`plan` chooses the cut and previews it, and `engine` carries it out. `state` is what passes from
one summary to the next, `summary` writes the text, `rolling` keeps one ready between turns, and
`restore` adds hook state and recent work.
"""
