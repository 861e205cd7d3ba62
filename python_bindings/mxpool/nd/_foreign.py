"""Matrices of floats in other libraries' layouts, read where they lie."""

import math
import mmap
from typing import Any

import numpy as np

from .. import _core
from ._sources import is_tensor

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


def float_matrix(source: Any) -> _core.Array | None:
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
    return _core.strided(_core.borrow(memory), source.shape, number, before, strides)


def is_read_only_mapping(source: Any) -> bool:
    """Whether it is a NumPy array over a file that was mapped for reading only."""
    while isinstance(source, np.ndarray):
        source = source.base
    return isinstance(source, mmap.mmap) and memoryview(source).readonly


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
