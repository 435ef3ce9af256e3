"""Opens the database that a URL or a path names."""

from pathlib import Path

from sqlalchemy import URL, exc, make_url

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.sqlite import SqliteDatabase
from hashfleet_coordinator.errors import BadInput, CoordinatorError

# This message omits the URL, because the password cannot be found and hidden in a URL that does not parse.
_BAD_URL = (
    "the database URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/NAME"
    " (with @ in a password as %40) or sqlite:////PATH/history.db"
)


def _postgres(url: URL) -> Database:
    try:
        from hashfleet_coordinator.database.postgres import PostgresDatabase
    except ImportError:
        raise CoordinatorError(
            "PostgreSQL needs psycopg, which is not installed; install hashfleet[postgres]"
        ) from None
    return PostgresDatabase(url)


def database_at(location: str | Path) -> Database:
    """Return the database at a URL or in a SQLite file, without connecting to it."""
    if isinstance(location, Path):
        return SqliteDatabase(location)
    try:
        url = make_url(location.strip())
        kind = url.get_backend_name().lower()
        if kind == "sqlite" and url.database and url.database != ":memory:" and not url.host:
            return SqliteDatabase(Path(url.database))
        # Refuse an unescaped @ in the password. The rest of the password would be read as the host or
        # database name, and shown in errors.
        if kind in ("postgresql", "postgres") and "@" not in f"{url.host}{url.database}":
            return _postgres(url)
    except (exc.ArgumentError, ValueError):
        pass
    raise BadInput(_BAD_URL)


def open_database(location: str | Path) -> Database:
    """Connect and migrate the schema, blocking meanwhile. Raise DatabaseUnavailable if the server is down."""
    database = database_at(location)
    try:
        database.prepare()
    except BaseException:
        database.close()
        raise
    return database
