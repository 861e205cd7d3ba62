"""Arrays in NumPy's .npy format, and zips of them, which MXNet's 2.0 previews write as .params."""

import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from .. import _core
from .._archives import CHUNK_BYTES, ShortReads, loading, open_zip
from .._dtypes import DTYPES, NUMPY_CODES
from .._errors import InvalidIndexError, InvalidValueError
from ._array import NDArray, wrap

_NPY, _ZIP = b"\x93NUMPY", b"PK"
# MXNet's numbers for the dtypes that a file may hold, but that are widened on loading.
WIDENED_CODES = {np.dtype(name): 8 + place for place, name in enumerate(("i2", "u2", "u4", "u8"))}
CODES = NUMPY_CODES | WIDENED_CODES
_WIDENED = dict(DTYPES) | dict(zip(WIDENED_CODES.values(), ("i4", "i4", "i8", "i8"), strict=True))
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit, which it checks only after reading
_MOST_DEFLATION = 1040
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError, EOFError, SyntaxError),
    *(KeyError, NotImplementedError, OverflowError, TypeError, ValueError, InvalidIndexError),
)


def is_one(start: bytes) -> bool:
    return start.startswith((_NPY, _ZIP))


def _header(stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = np.lib.format.read_magic(stream)
    read = (
        np.lib.format.read_array_header_1_0
        if version == (1, 0)
        else np.lib.format.read_array_header_2_0
    )
    limited: Any = ShortReads(stream, _MOST_HEADER_BYTES, "an array's header")
    shape, fortran, dtype = read(limited)
    if (needed := stream.tell() + math.prod(shape) * dtype.itemsize) > size:
        raise InvalidValueError(
            f"it is truncated or damaged: an array needs {needed} bytes and has {size}"
        )
    return shape, fortran, dtype


def _array(
    stream: IO[bytes], size: int, file: _core.MappedFile, start: int | None, mmap: bool
) -> NDArray:
    """`start` is where the stream begins in the file, if it lies there as it is."""
    shape, fortran, dtype = _header(stream, size)
    if dtype.newbyteorder("=") not in CODES:
        raise InvalidValueError(f"it holds {dtype} values, which are not real numbers")
    code = CODES[dtype.newbyteorder("=")]
    dims = shape[::-1] if fortran else shape
    if mmap and start is not None and dtype.isnative and size > CHUNK_BYTES // 64:
        array = NDArray(file.array(start + stream.tell(), dims, code, True, False))
    else:
        wide = np.dtype(_WIDENED[code])
        array = NDArray(_core.empty((1, 0), dims, CODES[wide]))
        flat, step = NDArray(array._handle.view([array.size])), CHUNK_BYTES // dtype.itemsize
        for first in range(0, array.size, step):
            count = min(step, array.size - first)
            values = np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
            if dtype.kind == "u" and values.max() >= 2**63:
                raise InvalidValueError(f"the uint64 value {values.max()} does not fit in int64")
            flat[first : first + count] = values.astype(wide)
    return array.T if fortran else array


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, path: str, mmap: bool) -> None:
        self._archive, self._path, self._mmap = archive, path, mmap
        self._file = _core.MappedFile(path)

    def _member(self, name: str) -> NDArray:
        info, start = self._archive.getinfo(name), None
        if info.flag_bits & 1:
            raise InvalidValueError("it is encrypted")
        if info.file_size > _MOST_DEFLATION * os.path.getsize(self._path):
            raise InvalidValueError(f"it is damaged: '{name}' claims {info.file_size} bytes")
        with self._archive.open(info) as stream:
            if info.compress_type == zipfile.ZIP_STORED:
                with open(self._path, "rb") as file:
                    file.seek(info.header_offset)
                    start = info.header_offset + 30 + sum(struct.unpack("<26xHH", file.read(30)))
            array = _array(stream, info.file_size, self._file, start, self._mmap)
            while stream.read(CHUNK_BYTES):  # its end verifies the checksum
                pass
            return array

    def _sparse(self, folder: str) -> NDArray:
        with self._archive.open(f"{folder}/format.npy") as stream:
            _header(stream, 1024)
            stype = stream.read(64).replace(b"\0", b"")
        data, indices, dims = (
            self._member(f"{folder}/{part}.npy")._handle for part in ("data", "indices", "shape")
        )
        shape = _core.to_numpy(dims).tolist()
        if stype == b"csr":
            indptr = self._member(f"{folder}/indptr.npy")._handle
            return wrap(_core.csr(shape, data, indices, indptr, data.context, data.dtype))
        if stype != b"row_sparse":
            raise InvalidValueError(f"'{folder}' has the unknown storage type {stype!r}")
        return wrap(_core.share_row_sparse(shape, data, indices))

    def arrays(self, wants: Callable[[str], bool]) -> dict[str, NDArray]:
        names = [name for name in self._archive.namelist() if not name.endswith("/")]
        if any(name.endswith("data.pkl") for name in names):
            raise InvalidValueError("it is a PyTorch checkpoint, not MXNet's")
        others = [name for name in names if not name.endswith(".npy")]
        if others := list(filter(wants, others)) if len(others) < len(names) else others:
            raise InvalidValueError(
                f"it is a zip archive of other files, such as '{others[0]}'; unpack it first"
            )
        folders = {
            name.removesuffix("/format.npy") for name in names if name.endswith("/format.npy")
        }
        arrays = {folder: self._sparse(folder) for folder in filter(wants, sorted(folders))}
        dense = [name[:-4] for name in names if name.endswith(".npy")]
        dense = [name for name in dense if name.rpartition("/")[0] not in folders and wants(name)]
        return arrays | {name: self._member(f"{name}.npy") for name in dense}


def load(path: str, mmap: bool, wants: Callable[[str], bool]) -> list[NDArray] | dict[str, NDArray]:
    # A damaged zip makes for seeks to nowhere.
    with loading(path, (*DAMAGE, OSError)), open(path, "rb") as file:
        if file.peek().startswith(_NPY):
            return [_array(file, os.path.getsize(path), _core.MappedFile(path), 0, mmap)]
        with open_zip(file) as archive:
            return _Archive(archive, path, mmap).arrays(wants)
