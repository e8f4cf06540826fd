"""File access that fails with our own error classes."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeAlias

from . import errors

StrPath: TypeAlias = str | os.PathLike[str]

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.ENOTDIR: errors.NotFoundError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.ENOMEM: errors.ResourceExhaustedError,
    errno.EEXIST: errors.FailedPreconditionError,
    errno.EISDIR: errors.FailedPreconditionError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
}


@contextmanager
def os_errors(action: str) -> Iterator[None]:
    """Turns the system's errors into an OpError that says "cannot <action>: <why>"."""
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.UnknownError)
        raise kind(f"cannot {action}: {error.strerror or error}") from None
    except MemoryError:
        raise errors.ResourceExhaustedError(f"cannot {action}: out of memory") from None


def path_text(path: StrPath) -> str:
    """A path that a user gave, as a string that the system will accept."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise errors.InvalidArgumentError(f"expected a path, not a {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise errors.InvalidArgumentError(f"{text[:60]!r} is not a path")
    return text


def open_file(path: str | Path) -> BufferedReader:
    """Opens a regular file for reading; a pipe or a device might never end."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise errors.InvalidArgumentError(f"{path} is not a regular file")
    return open(path, "rb")


def read_at(file: BinaryIO, size: int, offset: int) -> bytes:
    """The file's position stays as it is."""
    position = file.tell()
    file.seek(offset)
    found = file.read(size)
    file.seek(position)
    return found
