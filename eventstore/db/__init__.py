"""Connections, transactions and tables on SQLite and PostgreSQL. Private to the event store."""
