"""The file format: JSON and NumPy arrays in one uncompressed zip, with no pickle."""

import contextlib
import json
import math
import os
import shutil
import uuid
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmeta._typing import Array

FilePath = str | os.PathLike[str]

FORMAT_VERSION = 3
DATABASE_MAGIC = b"SQLite format 3\0"
_HEADER = "header.json"
_DTYPES = frozenset(map(np.dtype, ("<f8", "<f4", "<i8", "<i4", "?")))


@contextlib.contextmanager
def draft_beside(path: FilePath) -> Iterator[Path]:
    """Make a file to write, which then takes the place and the mode of ``path`` if all is well."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    try:
        # The draft of a private file must be private too.
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with contextlib.suppress(OSError):  # There may be no earlier file, or no modes on its disk.
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(
    path: FilePath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write beside ``path`` and then rename, so that a failure leaves an earlier file whole."""
    with draft_beside(path) as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            stamp = {"format": "fastmeta", "version": FORMAT_VERSION, "kind": kind}
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps({**stamp, **header}, indent=1))
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(
                        member, np.asarray(array, order="C"), (1, 0), allow_pickle=False
                    )
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: FilePath, *kinds: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read the header and the arrays. It never holds more than the file's own size."""
    with Path(path).open("rb") as file:
        try:
            if file.read(len(DATABASE_MAGIC)) == DATABASE_MAGIC:
                raise ValueError("it holds a fit checkpoint, or some other database")
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
                if (
                    sum(member.file_size for member in members) > os.fstat(file.fileno()).st_size
                    or not stored
                ):
                    raise ValueError("its members are compressed, or claim absurd sizes")
                header = json.loads(archive.read(_HEADER))
                check_stamp(header, kinds)
                return header, {
                    member.filename.removesuffix(".npy"): _read_array(archive, member)
                    for member in members
                    if member.filename != _HEADER
                }
        except MemoryError:
            raise
        except (
            Exception
        ) as error:  # Damage surfaces as a dozen kinds of error in zip, JSON and npy.
            raise unreadable(path, " or ".join(kinds), error) from error


def unreadable(path: FilePath, kind: str, cause: Exception) -> ValueError:
    """Make the error for a file that is damaged, foreign or too new."""
    detail = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause)
    if isinstance(cause, zipfile.BadZipFile):
        detail = f"it is truncated, damaged or of another format ({cause})"
    return ValueError(f"Cannot read {path} as a fastmeta {kind}: {detail}.")


def warn_of_failed_save(path: FilePath, cause: object) -> None:
    """Warn of a checkpoint that lags. To stop the run would only put more of its work at risk."""
    warnings.warn(
        f"The checkpoint {path} could not be updated ({cause}). The run goes on with its results "
        "in memory, and tries again. Make room on the disk, or close any program that has the "
        "file open.",
        stacklevel=1,
    )


def check_stamp(header: Any, kinds: tuple[str, ...]) -> None:
    """Raise unless a header is of one of these kinds, in a version that this release reads."""
    if not isinstance(header, dict) or header.get("format") != "fastmeta":
        raise ValueError("it was not written by fastmeta")
    if header["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {header['version']}, and this release reads up to "
            f"{FORMAT_VERSION}, so it needs a newer fastmeta"
        )
    if header["kind"] not in kinds:
        raise ValueError(f"it holds a {header['kind']}")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        size = member.file_size - file.tell()
        if dtype not in _DTYPES or fortran_order or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{member.filename} claims shape {shape} of {dtype} in {size:,} bytes")
        return np.frombuffer(file.read(), dtype).reshape(shape).copy()
