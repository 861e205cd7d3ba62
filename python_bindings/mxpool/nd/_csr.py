"""csr arrays from the forms that people have them in."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import cpu
from . import _sources
from ._array import NDArray, handle_or_values

Key = tuple[int, int]


def is_scipy(source: Any) -> bool:
    return hasattr(source, "tocsr")


def from_parts(
    data: Any, indices: Any, indptr: Any, shape: tuple[int, ...] | None, key: Key, code: int
) -> _core.Array:
    columns, starts = (handle_or_values(part, dtype_code(np.int64)) for part in (indices, indptr))
    if shape is None:
        if 0 in columns.shape or len(starts.shape) != 1:
            raise InvalidValueError("csr_matrix: the shape must be given for these indices")
        shape = starts.shape[0] - 1, _sources.length_for(columns)
    return _core.csr(shape, handle_or_values(data, code), columns, starts, key, code)


def from_scipy(matrix: Any, key: Key, code: int) -> _core.Array:
    if getattr(matrix, "format", None) != "csr" or not matrix.has_canonical_format:
        # SciPy's copy lies outside the budget, so the pool first shows that it could take it.
        _core.working_bytes(matrix.nnz * (8 + matrix.dtype.itemsize) + 8 * matrix.shape[0])
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
    return from_parts(matrix.data, matrix.indices, matrix.indptr, matrix.shape, key, code)


def _require_whole(what: str, values: npt.NDArray[Any]) -> None:
    if values.ndim != 1:
        raise InvalidValueError(f"the {what}s must be a flat list, not of shape {values.shape}")
    for block in _sources.blocks(values) if values.dtype != np.int64 else ():
        with np.errstate(invalid="ignore"):
            wrong = np.flatnonzero(block.astype(np.int64) != block)
        if wrong.size:
            raise InvalidValueError(f"{what} {block[wrong[0]]} is not a whole number")


def _numbers(given: Any) -> npt.NDArray[Any]:
    if isinstance(given, NDArray) and given.stype == "default":
        handle = given._handle
        return _core.numpy_view(handle.copy_to(cpu()._key, handle.dtype))
    return _sources.as_numbers(given)


def _indices(what: str, given: Any) -> _core.Array:
    values, code = _numbers(given), dtype_code(np.int64)
    _require_whole(what, values)
    handle = _sources.borrowed(values, code)
    return handle if handle.dtype == code else handle.copy_to(handle.context, code)


def _sums(
    values: npt.NDArray[Any], order: npt.NDArray[np.int64], firsts: npt.NDArray[np.int64]
) -> npt.NDArray[Any]:
    """Of each run of values[order] that starts at one of `firsts`."""
    ordered = _sources.working_array(values.shape, values.dtype.newbyteorder("="))
    for at in range(0, len(order), _sources.BLOCK):
        ordered[at : at + _sources.BLOCK] = values[order[at : at + _sources.BLOCK]]
    if len(firsts) == len(order):
        return ordered
    sums = _sources.working_array(firsts.shape, ordered.dtype)
    np.add.reduceat(ordered, firsts, dtype=ordered.dtype, out=sums)
    return sums


def from_coordinates(
    data: Any, rows: Any, columns: Any, shape: tuple[int, ...] | None, key: Key, code: int
) -> _core.Array:
    """Values at one place are added up."""
    values, rows, columns = _numbers(data), _indices("row", rows), _indices("column", columns)
    if not values.shape == rows.shape == columns.shape:
        raise InvalidValueError("csr_matrix: data, rows and columns must be equally long")
    shape = shape or (_sources.length_for(rows), _sources.length_for(columns))
    if len(shape) != 2 or min(shape) < 0:
        raise InvalidValueError(f"a csr array cannot have the shape {shape}")
    order, firsts, indices, indptr = _core.sort_coordinates(shape, rows, columns)
    del rows, columns
    sums = _sums(values, _core.numpy_view(order), _core.numpy_view(firsts))
    del order, firsts
    return _core.csr_on_pattern(shape, _sources.borrowed(sums, code), indices, indptr, key, code)


def whole_numbers(what: str, given: Any) -> npt.NDArray[np.int64]:
    values = np.atleast_1d(_numbers(given))
    if values.dtype == bool:
        raise InvalidTypeError(f"the {what}s must be numbers, not a mask")
    _require_whole(what, values)
    return values.astype(np.int64, copy=False)
