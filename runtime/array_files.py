"""Reads and writes the command line's arrays. Nothing here ever unpickles."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..protos.dtypes import Array
from ..protos.errors import InvalidArgumentError, NotFoundError
from .drafts import replacing


def read_array(name: str, path: Path) -> Any:
    """A .npy file, or the only array or the array `name` of a .npz file."""
    try:
        found = np.load(path, allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        with found:
            if name not in found.files and len(found.files) != 1:
                raise KeyError(found.files)
            return found[name if name in found.files else found.files[0]]
    except KeyError as error:
        raise NotFoundError(f"{path} has no array named {name!r}; it has {error}") from None
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is no plain, whole NumPy file"
        raise InvalidArgumentError(
            f"cannot read {path} for the feed {name!r}: {cause}; write it with numpy.save"
        ) from None


def plain(array: Array, with_values: bool) -> dict[str, Any]:
    """Fit for strict JSON: NaN and the infinities are strings, a complex number is a pair."""
    found: dict[str, Any] = {"dtype": str(array.dtype), "shape": list(array.shape)}
    if with_values:
        array = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
        values = array.astype(object)
        if array.dtype.kind == "f":
            values[~np.isfinite(array)] = array[~np.isfinite(array)].astype(str)
        found["values"] = values.tolist()
    return found


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file, or a .npy file for one array."""
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InvalidArgumentError(f"{path} cannot hold {len(arrays)} results; name a .npz file")
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` refuses an array named "file"
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
