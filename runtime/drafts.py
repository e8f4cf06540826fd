"""Writes files so that each appears whole, and a set of them all at once or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from ..protos.disk import os_errors
from ..protos.errors import FailedPreconditionError


@contextmanager
def drafts_for(*paths: Path) -> Iterator[list[Path]]:
    """For each path, a file to write in a folder of its own. They take their places at the end."""
    with ExitStack() as folders:
        drafts = []
        for path in paths:
            with os_errors(f"write {path}"):
                if path.is_dir():
                    raise FailedPreconditionError(f"cannot write {path}: it is a folder")
                path.parent.mkdir(parents=True, exist_ok=True)
                beside = None if _is_stream(path) else _real(path).parent
                folder = tempfile.TemporaryDirectory(dir=beside, prefix=".tfnative")
                drafts.append(Path(folders.enter_context(folder), "draft"))
        yield drafts
        for path, draft in zip(paths, drafts, strict=True):
            with os_errors(f"write {path}"):
                if _is_stream(path):
                    with draft.open("rb") as source, path.open("wb") as stream:
                        shutil.copyfileobj(source, stream)
                else:
                    draft.replace(_real(path))


def _real(path: Path) -> Path:
    """A link stays, and what it points to is replaced."""
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, is written to and never replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` once it is whole."""
    with drafts_for(path) as [draft], os_errors(f"write {path}"), draft.open("wb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
