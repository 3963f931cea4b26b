"""The triggers by which the database itself refuses to change the log.

They belong to no revision. Alembic's batch mode drops a table's triggers, so they are put back
after every upgrade, in the same transaction.
"""

from sqlalchemy import Connection

# For each protected table: when a new row would take the place of an old one.
IMMUTABLE = {
    "streams": "id = NEW.id OR (session = NEW.session AND generation = NEW.generation)",
    "events": "stream = NEW.stream AND seq = NEW.seq",
    "batches": "stream = NEW.stream AND key = NEW.key",
}
ERASABLE = {"contents": "id = NEW.id", "sources": "id = NEW.id"}

_NO_ERASURE = "NEW.erasures <= OLD.erasures OR NEW.id <> OLD.id"
_REFUSAL = (
    " BEGIN RAISE EXCEPTION USING MESSAGE = 'evs: ' || TG_TABLE_NAME || ' cannot be changed'; END "
)


def install(connection: Connection) -> None:
    run = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        for name, definition in _sqlite().items():
            run(f"DROP TRIGGER IF EXISTS {name}")
            run(definition)
        return
    run(
        "CREATE OR REPLACE FUNCTION evs_refuse() RETURNS trigger "
        f"LANGUAGE plpgsql AS $${_REFUSAL}$$"
    )
    for name, (table, definition) in _postgresql().items():
        run(f"DROP TRIGGER IF EXISTS {name} ON {table}")
        run(f"CREATE TRIGGER {name} {definition} EXECUTE FUNCTION evs_refuse()")


def find_missing(connection: Connection) -> list[str]:
    """Return the names of the triggers that are missing, disabled or altered."""
    run = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        found = set(run("SELECT sql FROM sqlite_master WHERE type = 'trigger'").scalars())
        return [name for name, definition in _sqlite().items() if definition not in found]
    active = run(
        "SELECT tgname, prosrc FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid "
        "WHERE tgenabled IN ('O', 'A') AND pg_table_is_visible(tgrelid)"
    )
    found = {name for name, source in active if source == _REFUSAL}
    return [name for name in _postgresql() if name not in found]


def _sqlite() -> dict[str, str]:
    triggers = {}
    for table, same_row in (IMMUTABLE | ERASABLE).items():
        refuse = f"BEGIN SELECT RAISE(ABORT, 'evs: {table} cannot be changed'); END"
        when = f"WHEN {_NO_ERASURE}" if table in ERASABLE else ""
        triggers[f"{table}_no_update"] = f"BEFORE UPDATE ON {table} {when} {refuse}"
        triggers[f"{table}_no_delete"] = f"BEFORE DELETE ON {table} {refuse}"
        # INSERT OR REPLACE deletes the old row without firing the trigger above.
        when = f"WHEN EXISTS (SELECT 1 FROM {table} WHERE {same_row})"
        triggers[f"{table}_no_replace"] = f"BEFORE INSERT ON {table} {when} {refuse}"
    return {name: f"CREATE TRIGGER {name} {rest}" for name, rest in triggers.items()}


def _postgresql() -> dict[str, tuple[str, str]]:
    triggers = {}
    for table in IMMUTABLE | ERASABLE:
        when = f"WHEN ({_NO_ERASURE})" if table in ERASABLE else ""
        triggers[f"{table}_no_update"] = table, f"BEFORE UPDATE ON {table} FOR EACH ROW {when}"
        triggers[f"{table}_no_delete"] = table, f"BEFORE DELETE OR TRUNCATE ON {table}"
    return triggers
