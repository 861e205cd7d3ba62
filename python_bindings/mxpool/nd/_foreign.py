"""Matrices of floats in other libraries' layouts, read where they lie."""

import math
import mmap
import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._dtypes import dtype_code
from ._sources import can_borrow, is_tensor

# As FloatFormat numbers them.
_FORMATS = ("float32", "float16", "bfloat16", "float64")


def _format_of(source: Any) -> int | None:
    if isinstance(source, np.ndarray):
        name = source.dtype.name if source.dtype.isnative else ""
    else:
        name = str(source.dtype).removeprefix("torch.") if is_tensor(source) else ""
    return _FORMATS.index(name) if name in _FORMATS else None


def _span(matrix: Any, strides: list[int], itemsize: int) -> tuple[int, int]:
    """How many bytes of its memory lie before its first element, and how many there are."""
    reaches = [(length - 1) * stride for length, stride in zip(matrix.shape, strides, strict=True)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + itemsize


def float_matrix(
    source: Any, share: Callable[[Any], _core.Array] = _core.borrow
) -> _core.Array | None:
    """A lazy float32 or float64 array over a NumPy or PyTorch matrix, if that holds floats."""
    if (number := _format_of(source)) is None or source.ndim != 2 or 0 in source.shape:
        return None
    if is_tensor(source):
        source, size = source.detach().resolve_neg(), source.element_size()
        strides = [stride * size for stride in source.stride()]
        before, count = _span(source, strides, size)
        memory = source.as_strided((count // size,), (1,)).view(source.new_empty(0).byte().dtype)
    else:
        source, strides = np.asarray(source), list(source.strides)
        before, count = _span(source, strides, source.itemsize)
        lowest = source[tuple(slice(-1, None) if each < 0 else slice(1) for each in strides)]
        memory = np.lib.stride_tricks.as_strided(lowest[0].view(np.uint8), (count,), (1,))
    return _core.strided(share(memory), source.shape, number, before, strides)


def _mapped_again(values: Any) -> _core.Array:
    """The file is asked of the kernel, since the name that NumPy opened may be another's by now."""
    address = values.ctypes.data
    for line in pathlib.Path("/proc/self/maps").read_bytes().splitlines():
        span, _, offset, _, _, *path = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split(b"-"))
        if start <= address < end:
            file = _core.MappedFile(os.fsdecode(b"".join(path)))
            place = int(offset, 16) + address - start
            return file.array(place, values.shape, dtype_code(values.dtype), True, True)
    raise FileNotFoundError


def watched_mapping(source: Any) -> _core.Array | None:
    """A NumPy matrix over a file that was mapped for reading only, as an array that notices a
    change to that file. None for any other, and if the file can no longer be opened."""
    base = source
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, mmap.mmap) or not memoryview(base).readonly or source.size == 0:
        return None
    try:
        return _mapped_again(source) if can_borrow(source) else float_matrix(source, _mapped_again)
    except OSError:
        return None


def beyond_numpy(source: Any) -> _core.Array | None:
    """The values of an array that NumPy cannot take as numbers: in bfloat16, or on a GPU."""
    if isinstance(source, np.ndarray) and source.dtype.kind != "V":
        return None
    is_on_gpu = is_tensor(source) and source.is_cuda
    if not is_on_gpu and _format_of(source) != _FORMATS.index("bfloat16"):
        return None
    shape = tuple(source.shape)
    matrix = float_matrix(source.reshape(math.prod(shape[:-1]), math.prod(shape[-1:])))
    return None if matrix is None else matrix.view(shape)
