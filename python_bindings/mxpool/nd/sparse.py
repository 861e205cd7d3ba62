"""row_sparse and csr arrays."""

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from .. import _core
from .._checks import STYPES, ShapeLike, shape_tuple
from .._dtypes import dtype_code
from .._errors import InvalidValueError
from ..context import Context, _key_of
from . import _creation, _csr, _sources
from ._array import NDArray, handle_or_values
from ._invoke import Operand, invoke
from ._sparse_arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from ._updates import adagrad_update, adam_update, ftrl_update, sgd_mom_update, sgd_update

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "adagrad_update",
    "adam_update",
    "array",
    "csr_matrix",
    "empty",
    "ftrl_update",
    "retain",
    "row_sparse_array",
    "sgd_mom_update",
    "sgd_update",
    "zeros",
]


def _dtype_for(source: Any, dtype: Any) -> int:
    """Arrays keep their dtype, unlike in nd.array, and lists give float32."""
    if dtype is None and (isinstance(source, NDArray | np.ndarray) or _csr.is_scipy(source)):
        dtype = source.dtype if isinstance(source, NDArray) else source.dtype.newbyteorder("=")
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
        dims = shape_tuple((_sources.length_for(row_ids), *values.shape[1:]))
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
        made = _core.to_sparse(source, STYPES.index("row_sparse"), key, code)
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


def csr_matrix(
    arg1: Any, shape: ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> CSRNDArray:
    """Makes a csr array from (data, indices, indptr), (data, (rows, columns)), a shape, a SciPy
    matrix or another array.

    Columns may come in any order. Repeated ones are an error in the first form, and else add up.
    """
    key, dims = _key_of(ctx), None if shape is None else shape_tuple(shape)
    code = _dtype_for(arg1[0] if isinstance(arg1, tuple) and arg1 else arg1, dtype)
    if _csr.is_scipy(arg1):
        made = _csr.from_scipy(arg1, key, code)
    elif not isinstance(arg1, tuple):
        made = _core.to_sparse(handle_or_values(arg1, code), STYPES.index("csr"), key, code)
    elif len(arg1) == 3:
        made = _csr.from_parts(arg1[0], arg1[1], arg1[2], dims, key, code)
    elif len(arg1) == 2 and isinstance(arg1[1], tuple) and len(arg1[1]) == 2:
        made = _csr.from_coordinates(arg1[0], arg1[1][0], arg1[1][1], dims, key, code)
    else:
        made = _creation.empty(arg1, ctx, dtype, "csr")._handle
    _require_shape(shape, made.shape)
    return CSRNDArray(made)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a sparse array or of a SciPy matrix."""
    if not isinstance(source_array, BaseSparseNDArray) and not _csr.is_scipy(source_array):
        raise InvalidValueError("sparse.array takes a sparse source; use tostype for a dense one")
    return _creation.array(source_array, ctx, dtype)


def _require_shape(shape: ShapeLike | None, actual: tuple[int, ...]) -> None:
    if shape is not None and shape_tuple(shape) != actual:
        raise InvalidValueError(f"shape is {shape}, but the source has {actual}")


@overload
def zeros(
    stype: Literal["row_sparse"],
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> RowSparseNDArray: ...
@overload
def zeros(
    stype: Literal["csr"],
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> CSRNDArray: ...
@overload
def zeros(
    stype: str,
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray: ...
def zeros(
    stype: str,
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """An array of zeros, of this storage type."""
    return _creation.zeros(shape, ctx, dtype, stype, out)


@overload
def empty(
    stype: Literal["row_sparse"], shape: ShapeLike, ctx: Context | None = None, dtype: Any = None
) -> RowSparseNDArray: ...
@overload
def empty(
    stype: Literal["csr"], shape: ShapeLike, ctx: Context | None = None, dtype: Any = None
) -> CSRNDArray: ...
@overload
def empty(
    stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None
) -> NDArray: ...
def empty(stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """An array of this storage type. A sparse one stores no values."""
    return _creation.empty(shape, ctx, dtype, stype)


def retain(
    data: NDArray, indices: Operand, out: NDArray | None = None, name: str | None = None
) -> NDArray:
    """A row_sparse array that stores exactly these rows, as zeros where `data` has none."""
    kept: RowSparseNDArray = invoke("_sparse_retain", [data, indices], {}, out, name)
    return kept


if TYPE_CHECKING:
    from ._sparse_stubs import *  # noqa: F403
