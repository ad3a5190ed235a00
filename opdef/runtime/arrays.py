"""Named arrays in `.npz` files."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from opdef.errors import InputError
from opdef.files import write_files
from opdef.graph.meta import Array

MAX_BYTES = 16 << 30  # of all arrays in one file, unpacked

_DAMAGED = (ValueError, EOFError, OverflowError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays of an `.npz` file. Pickled objects are refused."""
    arrays = {}
    place = str(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                place = f"{path}: array {name!r}"
                with archive.open(member) as stream:
                    arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
    except OSError as error:
        raise InputError(f"{place}: cannot read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{place}: its header claims more data than fits in memory") from None
    except _DAMAGED as error:
        if "Object arrays" in str(error):
            raise InputError(
                f"{place}: not a usable array: it holds Python objects, which are never unpickled; "
                "save strings with array.astype(str)"
            ) from None
        raise InputError(
            f"{place}: not a usable .npz file ({error}); write one with numpy.savez(path, name=array)"
        ) from None
    return arrays


def write_arrays(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """Write an `.npz` file at exactly `path`, whole or not at all."""

    # numpy.savez takes the names as keywords, so it cannot write one called "file".
    def write(stream: BinaryIO) -> None:
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _storable(name, array, path), allow_pickle=False)

    write_files({Path(path): write})


def _storable(name: str, array: object, path: str | os.PathLike[str]) -> Array:
    if not isinstance(array, np.ndarray | np.generic):
        raise InputError(
            f"{path}: cannot write {name!r}: an .npz file holds tensors, not a {type(array).__name__}"
        )
    stored = np.asarray(array)
    if stored.dtype == object:
        return stored.astype(str)
    # The format has no name for bfloat16 and its kin, and float32 holds them exactly.
    return stored.astype(np.float32) if stored.dtype.isbuiltin == 2 else stored
