"""A file that only grows: named records in SQLite, each on disk before the next is begun."""

import contextlib
import json
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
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
_SECONDS_TO_WAIT_FOR_A_LOCK = 1.0  # Unless more are asked for.
# Closing a file drops all the locks that this process has on it, even those of another thread.
_WRITING = threading.RLock()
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
    return _first_bytes(path).startswith(DATABASE_MAGIC)


def _first_bytes(path: FilePath) -> bytes:
    with _WRITING, Path(path).open("rb") as file:
        return file.read(72)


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

    def __init__(self, path: FilePath, *kinds: str, seconds_to_wait: float = 0) -> None:
        self.path, self.kind = path, kinds[0]
        self._unwritten: list[tuple[Any, ...]] = []
        if _first_bytes(path)[68:] != _APPLICATION_ID:
            raise self.damaged("it was not written by fastmeta")
        self._connection = sqlite3.connect(
            Path(path).resolve(), seconds_to_wait or _SECONDS_TO_WAIT_FOR_A_LOCK
        )
        try:
            self.header = self._read_header(kinds)
            self.kind = self.header["kind"]
        except BaseException:
            self.close()
            raise

    def read(self, name: str) -> Iterator[Record]:
        """Yield the records of a name in the order of writing, with one in memory at a time."""
        with self._reading():
            query = "SELECT id FROM records WHERE name = ? ORDER BY id"
            for key in self._connection.execute(query, (name,)).fetchall():
                query = "SELECT fields, checksum, arrays FROM records WHERE id = ?"
                yield _record(name, *self._connection.execute(query, key).fetchall()[0])

    def last(self, name: str) -> Record | None:
        """Return the latest record of a name, in a time that does not grow with their number."""
        with self._reading():
            query = "SELECT fields, checksum, arrays FROM records WHERE name = ? ORDER BY id DESC"
            rows = self._connection.execute(f"{query} LIMIT 1", (name,)).fetchall()
            return _record(name, *rows[0]) if rows else None

    def names(self) -> list[str]:
        """List the names of all the records, in the order of writing."""
        with self._reading():
            return [x for (x,) in self._connection.execute("SELECT name FROM records ORDER BY id")]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Callable[[Record], object]]:
        """Keep other writers out, and yield a function that adds a record. All stay, or none."""
        try:
            with _WRITING, self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield lambda record: self._connection.execute(_INSERT, _row(record))
        except sqlite3.Error as error:
            raise OSError(f"Cannot write {self.path}, which is unchanged: {error}.") from error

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

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError, LookupError, AttributeError) as error:
            if is_locked(error):
                raise OSError(f"Cannot read {self.path}: another program has locked it.") from error
            raise self.damaged(f"it is truncated or damaged ({error})") from error

    def _read_header(self, kinds: tuple[str, ...]) -> Mapping[str, Any]:
        header = next((record.fields for record in self.read("header")), {})
        try:
            check_stamp(header, kinds)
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
