"""Event and message types, the append-only log, and all SQL. It stores and does not interpret.

Types: `events`, their `bodies`, `messages`, and `records` (drafts, envelopes and streams).
The log: `log` appends and reads, on `db`, with `content` for bodies and `cache` for derived values.
`projects` ties its streams to folders.
Whole stores: `imports` (source files), `erasure` with `redaction`, `integrity` and `backup`.
"""
