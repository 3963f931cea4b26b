"""Event and message types, the append-only log, and all SQL. It stores and does not interpret."""
