"""A file that only grows: named records in SQLite, each on disk before the next is begun."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastmeta._runs.archives import (
    DATABASE_MAGIC,
    FORMAT_VERSION,
    FilePath,
    check_stamp,
    draft_beside,
    unreadable,
    warn_of_failed_save,
)
from fastmeta._typing import Array

_APPLICATION_ID = b"fmet"  # SQLite keeps it at byte 68, so a foreign database is never opened.
_SECONDS_TO_WAIT_FOR_A_LOCK = 1.0
_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
CREATE TABLE records (
    id INTEGER PRIMARY KEY, name TEXT, fields TEXT, checksum INTEGER, arrays BLOB
);
CREATE INDEX records_by_name ON records (name);
"""
_INSERT = "INSERT INTO records (name, fields, checksum, arrays) VALUES (?, ?, ?, ?)"


class Record(NamedTuple):
    """JSON values and float64 arrays. Many records may have one name."""

    name: str
    fields: Mapping[str, Any]
    arrays: tuple[Array, ...] = ()


def is_database(path: FilePath) -> bool:
    """Tell a database from an archive, or anything else."""
    with Path(path).open("rb") as file:
        return file.read(len(DATABASE_MAGIC)) == DATABASE_MAGIC


def create_database(
    path: FilePath, kind: str, header: Mapping[str, Any], records: Iterable[Record] = ()
) -> None:
    """Write beside ``path`` and then rename, so that a failure leaves an earlier file whole."""
    stamp = {"format": "fastmeta", "version": FORMAT_VERSION, "kind": kind}
    with draft_beside(path) as draft:
        connection = sqlite3.connect(draft)
        try:
            connection.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA}")
            with connection:
                connection.execute(_INSERT, _row(Record("header", {**stamp, **header})))
                connection.executemany(_INSERT, map(_row, records))
        except sqlite3.Error as error:
            raise OSError(f"Cannot write {path}: {error}.") from error
        finally:
            connection.close()
        # The journal of a killed run whose file was deleted would be played into this one.
        Path(f"{Path(path).resolve()}-journal").unlink(missing_ok=True)


class Database:
    """An open file of records.

    It uses SQLite's rollback journal. A write-ahead log would be quicker, but fails on network
    file systems, and after a kill it would hold records that the file itself lacks.
    """

    def __init__(self, path: FilePath, kind: str) -> None:
        self.path, self.kind = path, kind
        self._unwritten: list[tuple[Any, ...]] = []
        with Path(path).open("rb") as file:
            if file.read(72)[68:] != _APPLICATION_ID:
                raise self.damaged("it was not written by fastmeta")
        self._connection = sqlite3.connect(Path(path).resolve(), _SECONDS_TO_WAIT_FOR_A_LOCK)
        try:
            self.header = self._read_header()
        except BaseException:
            self.close()
            raise

    def read(self, name: str) -> Iterator[Record]:
        """Yield the records of a name in the order of writing, with one in memory at a time."""
        try:
            query = "SELECT id FROM records WHERE name = ? ORDER BY id"
            for key in self._connection.execute(query, (name,)).fetchall():
                query = "SELECT fields, checksum, arrays FROM records WHERE id = ?"
                yield _record(name, *self._connection.execute(query, key).fetchall()[0])
        except (sqlite3.Error, ValueError, TypeError, LookupError, AttributeError) as error:
            if is_locked(error):
                raise OSError(f"Cannot read {self.path}: another program has locked it.") from error
            raise self.damaged(f"it is truncated or damaged ({error})") from error

    def append(self, *records: Record) -> None:
        """Add records, all or none. If the file is locked or full, they wait for the next call."""
        was_behind = bool(self._unwritten)
        self._unwritten += map(_row, records)
        try:
            with self._connection:
                self._connection.executemany(_INSERT, self._unwritten)
        except sqlite3.Error as error:
            if not was_behind:
                warn_of_failed_save(self.path, error)
        else:
            self._unwritten.clear()

    def damaged(self, detail: str) -> ValueError:
        """Make the error for a file that cannot be right."""
        return unreadable(self.path, self.kind, ValueError(detail))

    def close(self) -> None:
        """Let go of the file."""
        self._connection.close()

    def _read_header(self) -> Mapping[str, Any]:
        header = next((record.fields for record in self.read("header")), {})
        try:
            check_stamp(header, (self.kind,))
        except (ValueError, KeyError) as error:
            raise unreadable(self.path, self.kind, error) from error
        return header


def is_locked(error: Exception) -> bool:
    """Tell whether SQLite failed because another connection holds the file."""
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def _row(record: Record) -> tuple[str, str, int, bytes]:
    text = json.dumps({**record.fields, "shapes": [array.shape for array in record.arrays]})
    content = b"".join(np.asarray(array, "<f8").tobytes() for array in record.arrays)
    return record.name, text, _checksum(record.name, text, content), content


def _record(name: str, text: str, checksum: int, content: bytes) -> Record:
    if checksum != _checksum(name, text, content):  # SQLite checks only its own structure.
        raise ValueError(f"a record of {name} fails its checksum")
    fields, values, arrays = json.loads(text), np.frombuffer(content, "<f8"), []
    for shape in fields.pop("shapes"):
        own, values = np.split(values, [int(np.prod(shape))])
        arrays.append(own.reshape(shape).astype(float))
    return Record(name, fields, tuple(arrays))


def _checksum(name: str, text: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32((name + text).encode()))
