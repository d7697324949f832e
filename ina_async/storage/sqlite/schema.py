"""The tables of a store file. `docs/store-format.md` describes them."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from ...errors import StoreError
from ..protocol import Record, RecordKind
from ..serialization import TRIAL_COLUMNS
from .legacy import read_legacy_records

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"INAa")
RECORD_COLUMNS = [name for name in Record._fields if name != "trial_row"]
ALL_COLUMNS = [*RECORD_COLUMNS, *TRIAL_COLUMNS]
EMPTY_TRIAL_ROW = (None,) * len(TRIAL_COLUMNS)

#: Selects the latest record for each value of a column, since the run last started.
LATEST_RECORDS = f"""FROM records WHERE revision IN (
    SELECT max(revision) FROM records WHERE {{0}} IS NOT NULL AND revision > (
        SELECT max(revision) FROM records WHERE kind = '{RecordKind.RESET}'
    ) GROUP BY {{0}}
)"""
CREATE_SCHEMA = [
    "DROP TABLE IF EXISTS run",
    "DROP TABLE IF EXISTS trials",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    f"CREATE TABLE records (revision INTEGER PRIMARY KEY, {', '.join(ALL_COLUMNS[1:])})",
    f"CREATE TABLE progress ({', '.join(ALL_COLUMNS)}, PRIMARY KEY (number))",
    f"CREATE VIEW run AS SELECT key, value {LATEST_RECORDS.format('key')}",
    f"CREATE VIEW trials AS SELECT revision, number, {', '.join(TRIAL_COLUMNS)} "
    + LATEST_RECORDS.format("number"),
]
SELECT_RECORDS = f"SELECT {', '.join(ALL_COLUMNS)} FROM records WHERE revision > ? ORDER BY 1"
SELECT_PROGRESS = f"SELECT {', '.join(ALL_COLUMNS)} FROM progress"
VALUES_CLAUSE = f"VALUES ({', '.join('?' * len(ALL_COLUMNS))})"


def select_records(connection: sqlite3.Connection, path: Path, after_revision: int) -> list[Record]:
    """`path` is the store's own path, even if `connection` is open on a copy."""
    format_version = _get_format_version(connection, path)
    if format_version is None:
        return []
    if format_version < FORMAT_VERSION:
        return read_legacy_records(connection, path, format_version)[after_revision:]
    records = _to_records(connection.execute(SELECT_RECORDS, [after_revision]))
    if records and records[-1].revision != after_revision + len(records):
        raise sqlite3.DatabaseError("records are missing from its log")
    return records


def insert_records(connection: sqlite3.Connection, records: Sequence[Record]) -> None:
    connection.executemany(f"INSERT INTO records {VALUES_CLAUSE}", map(_to_row, records))


def select_progress(connection: sqlite3.Connection, path: Path) -> list[Record]:
    if _get_format_version(connection, path) != FORMAT_VERSION:
        return []
    return _to_records(connection.execute(SELECT_PROGRESS))


def replace_progress(
    connection: sqlite3.Connection, writer_id: str, records: Sequence[Record]
) -> None:
    connection.execute("DELETE FROM progress WHERE writer_id = ?", [writer_id])
    connection.executemany(f"REPLACE INTO progress {VALUES_CLAUSE}", map(_to_row, records))


def _to_records(rows: sqlite3.Cursor) -> list[Record]:
    split = len(RECORD_COLUMNS)
    return [Record._make((*row[:split], row[split:])) for row in rows]


def _to_row(record: Record) -> tuple[object, ...]:
    return (*record[:-1], *(record.trial_row or EMPTY_TRIAL_ROW))


def migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Convert an empty file or an older format, within the caller's transaction."""
    if _get_format_version(connection, path) != FORMAT_VERSION:
        records = select_records(connection, path, after_revision=0)
        for statement in CREATE_SCHEMA:
            connection.execute(statement)
        insert_records(connection, records)


def _get_format_version(connection: sqlite3.Connection, path: Path) -> int | None:
    """Return None for an empty file."""
    application_id, version, page_count = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "page_count")
    )
    # SQLite treats a one-byte file as an empty one.
    if application_id == 0 and page_count <= 1 and path.stat().st_size != 1:
        return None
    if application_id != APPLICATION_ID:
        raise StoreError(f"store='{path}' is not an ina_async store; use another path")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"store='{path}' has format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}; upgrade ina_async"
        )
    # Reading a view in place of a table could run any query, even an endless one.
    tables = {"records", "progress"} if version == FORMAT_VERSION else {"run", "trials"}
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    if missing_tables := tables - {name for (name,) in names}:
        raise StoreError(f"store='{path}' is damaged: it has no table {min(missing_tables)!r}")
    return int(version)
