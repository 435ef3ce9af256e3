"""Brings a database's schema up to this version's."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from hashfleet_coordinator.errors import CoordinatorError


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


@cache
def known_revisions() -> Sequence[str]:
    """Return the schema revisions that this version knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def stored_revision(connection: Connection, name: str) -> str | None:
    """Return the database's schema revision, or None if it is new. Refuse an unknown revision."""
    revision = MigrationContext.configure(connection).get_current_revision()
    known = known_revisions()
    if revision is not None and revision not in known:
        raise CoordinatorError(
            f"the database {name} has schema {revision}, which is newer than this Hashfleet's {known[0]},"
            " and was left untouched; upgrade Hashfleet, or restore the backup from before the upgrade"
        )
    return revision


def migrate(connection: Connection, revision: str = "head") -> None:
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)
