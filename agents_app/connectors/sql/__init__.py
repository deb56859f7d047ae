"""SQL with bound values, a time limit and a row cap. The database itself enforces read-only.

Each call opens a connection of its own, so no tool can change the state of another's, or of Django's.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connections

from ... import conf
from ...core.declared.connections import Database
from ...core.errors import ConfigurationError, shorten
from ...core.tools.tool import ToolContext
from ..custom import find as find_connector
from . import custom, mysql, postgres, sqlite
from .lists import not_expanded
from .query import Query

__all__ = ["Query", "check_database", "check_sqlite_path", "dialect_of", "not_expanded", "run_query"]


def run_query(database: Database, query: Query, context: ToolContext) -> Any:
    check_database(database)
    if database.connector:
        return custom.run(database.connector, query, context)
    if database.type == "sqlite":
        return sqlite.run(database.file_path, query)
    if database.type == "django":
        return _through_alias(connections[database.alias], query)
    driver = postgres if database.type == "postgres" else mysql
    return driver.run(driver.read_url(conf.secrets().resolve(database.url or "")), query)


def dialect_of(database: Database) -> str:
    with suppress(ConfigurationError):  # A connector that is missing from the settings is reported elsewhere.
        if database.connector:
            return custom.dialect_of(database.connector)
    return database.type


def check_database(database: Database) -> None:
    """Raise ConfigurationError if this database cannot be used. It does not connect."""
    if database.type == "athena":
        raise ConfigurationError("Athena is not supported. Use SQLite, PostgreSQL, MySQL or a Django database.")
    if database.type == "django" and database.alias not in set(conf.config().database_aliases) & set(connections):
        raise ConfigurationError(
            f'The database "{database.alias}" must be in DATABASES and in AGENTS["DATABASE_ALIASES"].'
        )
    if database.connector:
        find_connector(database.connector)
    if database.type == "mysql":
        mysql.driver()
    if database.type == "sqlite" and database.file_path != ":memory:":
        check_sqlite_path(path := Path(database.file_path))
        if not os.path.isfile(path):
            raise ConfigurationError(f"The SQLite file {path} does not exist.")


def check_sqlite_path(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:  # A file that is missing or locked away may be put right later.
        if error.errno == errno.ENAMETOOLONG:
            raise ConfigurationError(f"The SQLite path {shorten(str(path), 200)} is too long. Shorten it.") from None
    if not conf.has_settings():
        return
    for own in settings.DATABASES.values():
        name = Path(str(own.get("NAME", "")))
        if name.resolve() == path.resolve() or (name.is_file() and os.path.exists(path) and name.samefile(path)):
            raise ConfigurationError(f"{path} is this project's own database, which tools may not open.")


def allowed_sqlite_path(location: str) -> Path:
    """Resolve a SQLite path that was entered in the admin.

    Raise unless it is in `SQLITE_DIRS`, so that staff cannot open any file on the server.
    """
    folders = [folder.resolve() for folder in conf.config().sqlite_dirs]
    path = (folders[0] / location if folders else Path(location)).resolve()
    if not any(path.is_relative_to(folder) for folder in folders):
        allowed = ", ".join(map(str, folders)) or "none"
        raise ConfigurationError(f'A SQLite file must lie in a folder listed in AGENTS["SQLITE_DIRS"]: {allowed}.')
    check_sqlite_path(path)
    return path


def _through_alias(django: Any, query: Query) -> Any:
    if django.vendor == "sqlite":
        return sqlite.run(str(django.settings_dict["NAME"]), query)
    if django.vendor == "postgresql":
        given = django.get_connection_params()
        return postgres.run({key: value for key, value in given.items() if isinstance(value, str | int)}, query)
    if django.vendor == "mysql":
        return mysql.run(mysql.read_alias(django.settings_dict), query)
    raise ConfigurationError(f"SQL tools do not support {django.display_name}.")
