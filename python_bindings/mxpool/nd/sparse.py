"""row_sparse arrays."""

from typing import Any

import numpy as np

from .. import _core
from .._checks import ShapeLike, dtype_code, shape_tuple
from .._errors import InvalidValueError
from ..context import Context, _key_of
from . import _creation
from ._array import NDArray, RowSparseNDArray, deliver, handle_of, handle_or_values
from ._operators import Embedding, cast_storage

__all__ = [
    "Embedding",
    "RowSparseNDArray",
    "cast_storage",
    "empty",
    "retain",
    "row_sparse_array",
    "zeros",
]


def _dtype_for(source: Any, dtype: Any) -> int:
    """Arrays keep their dtype, unlike in nd.array, and lists give float32."""
    if dtype is None and isinstance(source, NDArray | np.ndarray):
        dtype = np.dtype(source.dtype).newbyteorder("=")
    return dtype_code(dtype)


def _from_rows(
    data: Any, indices: Any, shape: ShapeLike | None, key: tuple[int, int], dtype: Any
) -> _core.Array:
    code = _dtype_for(data, dtype)
    values = handle_or_values(data, code)
    row_ids = handle_or_values(indices, dtype_code(np.int64))
    if shape is not None:
        dims = shape_tuple(shape)
    elif 0 in row_ids.shape:
        raise InvalidValueError("row_sparse_array: with no indices, the shape must be given")
    else:
        largest = np.nan_to_num(_core.to_numpy(row_ids)).max()
        dims = shape_tuple((max(int(largest) + 1, 1), *values.shape[1:]))
    if 0 in dims[1:]:
        raise InvalidValueError(f"row_sparse_array: the rows of shape {dims} are empty")
    return _core.row_sparse(dims, values, row_ids, key, code)


def row_sparse_array(
    arg1: Any, shape: ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> RowSparseNDArray:
    """Makes a row_sparse array from (data, indices), from a shape, or from another array.

    The indices may come in any order. Rows of all zeros are dropped only from a dense source.
    """
    key = _key_of(ctx)
    if not isinstance(arg1, tuple):
        code = _dtype_for(arg1, dtype)
        source = handle_or_values(arg1, code)
        _require_shape(shape, source.shape)
        made = source.copy_to(key, code) if source.stype else _core.to_row_sparse(source, key, code)
    elif len(arg1) < 2:
        raise InvalidValueError(
            f"row_sparse_array: a tuple is (data, indices) or a shape, not {len(arg1)} items"
        )
    elif len(arg1) > 2 or all(isinstance(part, int | np.integer) for part in arg1):
        _require_shape(shape, shape_tuple(arg1))
        made = _creation.empty(arg1, ctx, dtype, "row_sparse")._handle
    else:
        made = _from_rows(arg1[0], arg1[1], shape, key, dtype)
    return RowSparseNDArray(made)


def _require_shape(shape: ShapeLike | None, actual: tuple[int, ...]) -> None:
    if shape is not None and shape_tuple(shape) != actual:
        raise InvalidValueError(f"row_sparse_array: shape is {shape}, but the source has {actual}")


def zeros(stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    return _creation.zeros(shape, ctx, dtype, stype)


def empty(stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    return _creation.empty(shape, ctx, dtype, stype)


def retain(
    data: NDArray, indices: NDArray, out: NDArray | None = None, name: str | None = None
) -> NDArray:
    """A row_sparse array that stores exactly these rows, as zeros where `data` has none."""
    kept = _core.retain(handle_of("retain: data", data), handle_of("retain: indices", indices))
    return deliver(RowSparseNDArray(kept), out)
