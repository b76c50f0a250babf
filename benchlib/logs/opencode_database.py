"""Takes sessions out of OpenCode's SQLite database, of version 1, version 2 or both."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

# Version 2 leaves version 1's tables behind, and a session that it migrated is in both.
_SESSION_TABLES = ("session", "session_v2")
# By table: the column that names the session, the columns that are read, and their order.
_ROWS = {
    "sessions": ("id", "id, parent_id, directory, version, time_created", "time_created, id, version DESC"),
    "message": ("session_id", "id, session_id, data", "time_created, id"),
    "part": ("session_id", "id, message_id, data", "time_created, id"),
    "session_message": ("session_id", "id, session_id, type, data", "time_created, seq"),
}
_FAMILY = """
    WITH RECURSIVE {sessions},
    family(id) AS (SELECT ? UNION SELECT sessions.id FROM sessions JOIN family ON parent_id = family.id)
    SELECT {columns} FROM {table} WHERE {key} IN family ORDER BY {order}
"""
_ROOTS = """
    WITH {sessions}
    SELECT id FROM sessions WHERE parent_id IS NULL OR parent_id NOT IN (SELECT id FROM sessions)
    GROUP BY id ORDER BY min(time_created)
"""


def sessions_of(database: Path) -> list[str]:
    """The ids of the sessions that are not subagents of another one in it, oldest first."""
    with _opened(database) as (connection, tables):
        return [row["id"] for row in connection.execute(_ROOTS.format(sessions=_sessions_in(tables)))]


def require_known_tables(database: Path) -> None:
    """Raises `OSError` unless all of its sessions can be read."""
    sessions_of(database)
    with _opened(database) as (_, tables):
        for table in tables.difference(_SESSION_TABLES):
            if re.fullmatch(r"session_v\d+", table):
                raise OSError(None, f"its table {table} is of a newer OpenCode, and was left out")


def export_session(database: Path, session: str) -> bytes:
    """One line of JSON for each row. The database also holds logins, which are never read."""
    lines = []
    with _opened(database) as (connection, tables):
        for table, (key, columns, order) in _ROWS.items():
            if table not in ("sessions", *tables):
                continue
            query = _FAMILY.format(
                sessions=_sessions_in(tables), columns=columns, table=table, key=key, order=order
            )
            for row in connection.execute(query, [session]):
                fields = {"table": "session" if table == "sessions" else table, **row}
                if "data" in fields:
                    fields["data"] = msgspec.Raw(str(fields["data"]).replace("\n", " "))
                lines.append(fields)
    return msgspec.json.Encoder().encode_lines(lines)


def _sessions_in(tables: set[str]) -> str:
    """SQL that defines `sessions`, over the tables of either version."""
    present = [table for table in _SESSION_TABLES if table in tables] or ["session"]
    selects = (f"SELECT {_ROWS['sessions'][1]} FROM {table}" for table in present)
    return f"sessions AS ({' UNION ALL '.join(selects)})"


@contextmanager
def _opened(database: Path) -> Iterator[tuple[sqlite3.Connection, set[str]]]:
    """Read-only, as of one moment, with its tables' names. A failure is an `OSError`, as for any file."""
    database = database.resolve()
    # With no write-ahead log, nobody has it open, and even a reader would leave one behind.
    mode = "mode=ro" if Path(f"{database}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?{mode}", uri=True, timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")
            yield connection, {row["name"] for row in connection.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error as error:
        raise OSError(None, f"it is damaged, or is not OpenCode's database ({error})") from error
