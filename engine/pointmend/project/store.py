"""The project's SQLite file: records indexed by type and key, modified only in transactions."""

import hashlib
import logging
import operator
import os
import sqlite3
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import reduce
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.project.records import Edit, Record, decode_record, encode_record

FILE_NAME = "project.pointmend"
LOCK_NAME = "project.lock"
VERSION = 3  # format 3 added the checksum row
_log = logging.getLogger(__name__)
_APPLICATION_ID = int.from_bytes(b"PtMd")
_CORRUPTION_ERRORS = (sqlite3.Error, SafetensorError, ValueError, TypeError, KeyError, RecursionError)
_SCHEMA = (
    "CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, arrays BLOB,"
    " PRIMARY KEY (kind, key))"
)
_PUT_ROW = (
    "INSERT INTO records VALUES (?, ?, ?, ?)"
    " ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value, arrays = excluded.arrays"
)
# The value of this row is the XOR of the other rows' digests, so it also detects a lost row.
_CHECKSUM_ROW = ("checksum", "")


def create_store(directory: Path) -> None:
    """Write an empty project file into `directory`."""
    with write_atomically(directory / FILE_NAME) as temporary_path:
        try:
            with closing(sqlite3.connect(temporary_path)) as database:
                database.executescript(
                    f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}; {_SCHEMA};"
                )
                with database:
                    database.execute(_PUT_ROW, (*_CHECKSUM_ROW, "0", None))
        except sqlite3.Error as error:
            raise PointmendError(f"{directory}: a project cannot be saved here: {error}") from error


def make_sqlite_uri(path: PurePath) -> str:
    """Return a `file:` URI for `path`. SQLite rejects a URI authority, so a UNC host goes in the path component."""
    quoted_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{quoted_path}" if quoted_path.startswith("/") else f"file:///{quoted_path}"


def _connect_database(path: Path, *, read_only: bool) -> sqlite3.Connection:
    uri = f"{make_sqlite_uri(path)}?mode={'ro' if read_only else 'rw'}"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    try:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise PointmendError("it is not a Pointmend project")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise PointmendError(f"a newer Pointmend saved it (format {version}; this one reads {VERSION})")
        # Views and triggers are executable SQL, so reject any schema other than `_SCHEMA`.
        if database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall() != [(_SCHEMA,)]:
            raise PointmendError("it holds more than a project's records")
        database.execute("PRAGMA secure_delete = ON")
    except BaseException:
        database.close()
        raise
    return database


def _compute_row_digest(kind: str, key: str, value: str, arrays: bytes | None) -> int:
    digest = hashlib.sha256(f"{len(kind)} {len(key)} {len(value)} {kind}{key}{value}".encode())
    digest.update(arrays or b"")
    return int.from_bytes(digest.digest())


def _read_verified_digests(database: sqlite3.Connection, version: int) -> dict[tuple[str, str], int]:
    """Return each record's digest by (kind, key). Raise `PointmendError` if `database` is corrupt."""
    try:
        digests = {row[:2]: _compute_row_digest(*row) for row in database.execute("SELECT * FROM records")}
        checksum_digest = digests.pop(_CHECKSUM_ROW, None)
        checksum = reduce(operator.xor, digests.values(), 0)
        expected_digest = _compute_row_digest(*_CHECKSUM_ROW, str(checksum), None) if version >= 3 else None
        is_consistent = database.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok"
    except _CORRUPTION_ERRORS as error:
        raise PointmendError("it is damaged") from error
    if not is_consistent or checksum_digest != expected_digest:
        raise PointmendError("it is damaged")
    return digests


def _is_writable(directory: Path) -> bool:
    if not (os.access(directory, os.W_OK) and os.access(directory / FILE_NAME, os.W_OK)):
        return False
    try:
        (directory / LOCK_NAME).open("ab").close()  # on Windows, `os.access` ignores access control lists
    except PermissionError as error:
        _log.debug("Opening %s read-only: %s", directory, error)
        return False
    return True


def read_records[R: Record](directory: Path, record_type: type[R], max_count: int) -> list[R]:
    """Return up to `max_count` records from the project in `directory` without locking it; [] on a read error."""
    with (
        log_and_suppress(PointmendError, *_CORRUPTION_ERRORS),
        # Only a read-write connection can roll back the journal of a killed process.
        closing(_connect_database(directory / FILE_NAME, read_only=False)) as database,
    ):
        rows = database.execute(
            "SELECT value, arrays FROM records WHERE kind = ? LIMIT ?", (record_type.kind, max_count)
        )
        return [decode_record(record_type, text, blob) for text, blob in rows]
    return []


class RecordStore:
    """An open project file, locked by one process and used by one thread at a time. Reads are cached in memory."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self._records: dict[type[Record], dict[str, Any]] = {}
        self._database_lock = threading.Lock()
        self._file_lock = FileLock(directory / LOCK_NAME, blocking=False, thread_local=False)
        try:
            with ExitStack() as cleanup:
                self.read_only = not _is_writable(directory)
                if not self.read_only:
                    cleanup.enter_context(self._file_lock)
                self._database = cleanup.enter_context(closing(_connect_database(self.path, read_only=self.read_only)))
                self.initial_version: int = self._database.execute("PRAGMA user_version").fetchone()[0]
                self._digests = _read_verified_digests(self._database, self.initial_version)
                self._cleanup = cleanup.pop_all()
        except Timeout:
            raise PointmendError(f"{directory}: this project is open in another Pointmend window") from None
        except (OSError, PointmendError, *_CORRUPTION_ERRORS) as error:
            raise PointmendError(f"{self.path}: cannot be opened: {error}") from error
        self._checksum = reduce(operator.xor, self._digests.values(), 0)
        self._version = self.initial_version

    def get_records[R: Record](self, record_type: type[R]) -> Mapping[str, R]:
        """Return all records of `record_type` by key, as a live mapping that reflects later edits."""
        if record_type not in self._records:
            try:
                rows = self._database.execute(
                    "SELECT key, value, arrays FROM records WHERE kind = ?", (record_type.kind,)
                )
                self._records[record_type] = {
                    str(key): decode_record(record_type, text, blob) for key, text, blob in rows
                }
            except _CORRUPTION_ERRORS as error:
                raise PointmendError(f"{self.path}: one of its {record_type.kind} records is damaged") from error
        return self._records[record_type]

    def get_record[R: Record](self, record_type: type[R], key: str) -> R | None:
        return self.get_records(record_type).get(key)

    def apply(self, edit: Edit) -> Edit:
        """Commit `edit` in one transaction and return its inverse."""
        if self.read_only:
            raise PointmendError(f"{self.path.parent}: the project is read-only; save a copy to change it")
        inverse = Edit(
            edit.label, {(record_type, key): self.get_record(record_type, key) for record_type, key in edit.changes}
        )
        removed = [(record_type.kind, key) for (record_type, key), record in edit.changes.items() if record is None]
        rows = [
            (record_type.kind, key, *encode_record(record))
            for (record_type, key), record in edit.changes.items()
            if record is not None
        ]
        try:
            if edit.changes or self._version < VERSION:
                self._commit_rows(rows, removed)
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise PointmendError(f"{self.path}: “{edit.label}” was not saved: {error}") from error
        self.apply_in_memory(edit)
        return inverse

    def apply_in_memory(self, edit: Edit) -> None:
        """Apply `edit` to the in-memory cache only; it is lost when the project closes."""
        for (record_type, key), record in edit.changes.items():
            self.get_records(record_type)
            if record is None:
                self._records[record_type].pop(key, None)
            else:
                self._records[record_type][key] = record

    def write_backup(self, directory: Path) -> None:
        """Copy the database, without its free pages, into `directory` between transactions. Thread-safe."""
        with self._database_lock:
            self._database.execute("VACUUM INTO ?", (make_sqlite_uri(directory.absolute() / FILE_NAME),))

    def close(self) -> None:
        with self._database_lock:
            self._cleanup.close()

    def _commit_rows(self, rows: list[tuple[str, str, str, bytes | None]], removed: list[tuple[str, str]]) -> None:
        """Write `rows`, delete the `removed` (kind, key) pairs, and update the checksum, in one transaction."""
        digests = dict.fromkeys(removed, 0) | {row[:2]: _compute_row_digest(*row) for row in rows}
        with self._database_lock:
            differences = (digest ^ self._digests.get(key, 0) for key, digest in digests.items())
            checksum = reduce(operator.xor, differences, self._checksum)
            with self._database:
                self._database.executemany("DELETE FROM records WHERE kind = ? AND key = ?", removed)
                self._database.executemany(_PUT_ROW, [*rows, (*_CHECKSUM_ROW, str(checksum), None)])
                self._database.execute(f"PRAGMA user_version = {VERSION}")
            self._digests |= digests
            self._checksum = checksum
            if self._version < VERSION:
                self._version = VERSION
                with log_and_suppress(sqlite3.Error):  # earlier formats left deleted records in free pages
                    self._database.execute("VACUUM")
