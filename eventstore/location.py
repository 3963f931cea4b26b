"""Where a store is: a path, a URL, or the default one in the user's data folder."""

import os
import re
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from evs._files import data_folder
from evs.errors import StoreError

MEMORY = ":memory:"
PASSWORD_OPTIONS = ("password", "sslpassword")

_MEANT_FOR_A_SERVER = re.compile(r"://|^postgres(ql)?:|(^|\s)(password|dbname)\s*=")
_SQLITE_MAGIC = b"SQLite format 3\0"
_OFF = ("0", "false", "no", "off")
_SQLITE_DEFAULTS = {"mode": ("rwc",), "immutable": _OFF, "nolock": _OFF, "vfs": ("",)}

Location = str | os.PathLike[str] | None


def resolve(location: Location) -> URL:
    """Return the database URL for `location`, else for `EVS_STORE`, else for the default store."""
    text = os.fspath(location or os.environ.get("EVS_STORE") or data_folder() / "evs.db")
    if text.startswith("file:"):
        return _parse_file_uri(text)
    if not _MEANT_FOR_A_SERVER.search(text):
        return _sqlite(text)
    try:
        if text.count("@") > 1 and not text.startswith("sqlite"):
            raise ValueError("a part of the password would be taken for the host")
        url = make_url(text)
    except (ArgumentError, ValueError):
        # The text may hold a password, so it is not repeated.
        raise StoreError(
            "The store's URL does not parse. Write it as postgresql://user:password@host/database, "
            "with %40 for any other @."
        ) from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        if (url.database or "").startswith("file:"):
            return _parse_file_uri(text[text.index("file:") :])
        _check_sqlite_options(dict(parse_qsl(text.partition("?")[2])))
        return _sqlite(url.database or MEMORY)
    if backend in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    raise StoreError(f"evs cannot keep a store in {backend}. Give a path or a postgresql:// URL.")


def _parse_file_uri(text: str) -> URL:
    """Return the URL for one of SQLite's `file:` URIs."""
    from urllib.request import url2pathname

    try:
        uri = urlsplit(text)
    except ValueError:
        uri = None
    if uri is None or uri.netloc not in ("", "localhost"):
        raise StoreError("A file: URI cannot name a host. Write file:///folder/evs.db, or a path.")
    options = dict(parse_qsl(uri.query))
    if options.get("mode") == "memory" or not uri.path:
        return _sqlite(MEMORY)
    _check_sqlite_options(options)
    return _sqlite(url2pathname(uri.path))


def _check_sqlite_options(options: dict[str, str]) -> None:
    """Refuse the options that restrict how a file is opened, rather than open it without them."""
    for name, usual in _SQLITE_DEFAULTS.items():
        if options.get(name, usual[0]).lower() not in usual:
            raise StoreError(
                f"evs cannot open a store with the SQLite option `{name}`. Give its path alone. "
                "To only read a store, make its file read-only."
            )


def _sqlite(path: str) -> URL:
    if path == MEMORY:
        # A named memory database, so that each thread can have its own connection to it.
        query = {"vfs": "memdb", "uri": "true"}
        return URL.create("sqlite", database=f"file:/{uuid.uuid4().hex}", query=query)
    return URL.create("sqlite", database=os.path.abspath(os.path.expanduser(path)))


def file_of(url: URL) -> Path | None:
    """Return the store's file, if it has one."""
    if url.get_backend_name() != "sqlite" or url.query:
        return None
    return Path(url.database or "")


def is_store_file(file: Path) -> bool:
    """Return whether a file is an evs store. Nothing is written to it or beside it."""
    with file.open("rb") as opened:
        if opened.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC:
            return False
    mode = "mode=ro" if os.path.exists(f"{file.resolve()}-wal") else "immutable=1"
    query = "SELECT 1 FROM sqlite_master WHERE name = 'evs_version'"
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?{mode}", uri=True)) as connection:
            return bool(connection.execute(query).fetchall())
    except sqlite3.Error:
        return False


def check_not_store(url: URL, path: str | os.PathLike[str]) -> None:
    """Refuse a path to write to if it is the store's file, or one that SQLite keeps beside it."""
    if not (file := file_of(url)):
        return
    for suffix in ("", "-wal", "-shm", "-journal"):
        part = os.path.realpath(file) + suffix
        with suppress(OSError):  # a hard link and a name in another case have paths of their own
            if os.path.realpath(path) == part or os.path.samefile(path, part):
                raise StoreError(
                    f"{path} is part of the store, and was left alone. Choose another name."
                )


def describe(url: URL) -> str:
    """Return the store's name for messages, without any password."""
    if url.get_backend_name() == "sqlite":
        return str(file_of(url) or MEMORY)
    public = url.set(drivername="postgresql").difference_update_query(PASSWORD_OPTIONS)
    return public.render_as_string(hide_password=True).replace("%2F", "/")
