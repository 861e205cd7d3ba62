"""Functions that make arrays."""

from typing import Any

import numpy as np

from .. import _core
from .._checks import STYPES, ShapeLike, choice, finite, integer, shape_tuple
from .._dtypes import dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context, _key_of
from . import _csr, _foreign, _sources
from ._array import NDArray, deliver, unstored_zeros, wrap


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a list, a NumPy or PyTorch array, a SciPy matrix or an NDArray.

    The last two keep their dtype, and so do bools. Anything else becomes float32, except that a
    source with an integer beyond 2^24 stays int64. Numbers may be given as text, as in MXNet.
    """
    if _csr.is_scipy(source_array):
        code = dtype_code(source_array.dtype if dtype is None else dtype)
        return wrap(_csr.from_scipy(source_array, _key_of(ctx), code))
    if isinstance(source_array, NDArray):
        source = source_array._handle
        code = source.dtype if dtype is None else dtype_code(dtype)
    elif (foreign := _foreign.beyond_numpy(source_array)) is not None:
        source, code = foreign, dtype_code(dtype)
    else:
        values = _sources.as_numbers(source_array, parses_text=True)
        dtype = bool if dtype is None and values.dtype == bool else dtype
        code = _sources.default_dtype(values) if dtype is None else dtype_code(dtype)
        return NDArray(_sources.copied(values, _key_of(ctx), code))
    return wrap(source.copy_to(_key_of(ctx), code))


def empty(
    shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None
) -> NDArray:
    """An array whose values are not set. A sparse one stores nothing."""
    dims, key, code = shape_tuple(shape), _key_of(ctx), dtype_code(dtype)
    if stype is None or choice("stype", stype, STYPES) == 0:
        return NDArray(_core.empty(key, dims, code))
    if stype == "csr":
        return wrap(_csr.from_coordinates([], [], [], dims, key, code))
    return wrap(unstored_zeros(dims, key, code, stype))


def full(
    shape: ShapeLike,
    val: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """A stored array with `val` in every element."""
    result = empty(shape, ctx, dtype) if out is None else out
    result[:] = val
    return result


def zeros(
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: str | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """A stored array of zeros. A sparse one stores no values."""
    result = empty(shape, ctx, dtype, stype)
    if result.stype == "default":
        result[:] = 0
    return deliver(result, out)


def ones(
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """A stored array of ones."""
    return full(shape, 1, ctx, dtype, out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: None = None,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """Evenly spaced values from `start` up to `stop`, each `repeat` times."""
    if stop is None:
        start, stop = 0, start
    try:
        bounds = float(start), float(stop), float(step)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"arange takes numbers, not {start!r}, {stop!r}, {step!r}") from None
    repeat = integer("arange: repeat", repeat)
    return NDArray(_core.arange(_key_of(ctx), dtype_code(dtype), *bounds, repeat))


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """`num` evenly spaced values from `start` to `stop`, which is the last only with `endpoint`."""
    start, stop = finite("linspace: start", start), finite("linspace: stop", stop)
    if integer("linspace: num", num) < 0:
        raise InvalidValueError(f"linspace: num cannot be negative: {num}")
    step = (stop - start) / max(num - bool(endpoint), 1)
    values: NDArray = arange(num, ctx=ctx, dtype=np.float64) * step + start
    values = values.astype(dtype).copy()
    if endpoint and num > 1:
        values[-1] = stop
    return values


def eye(
    N: int,
    M: int = 0,
    k: int = 0,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """N rows and M columns, or N by default, with ones on the k-th diagonal. It is lazy."""
    columns = arange(integer("eye: N", N), ctx=ctx, dtype=np.int64) + integer("eye: k", k)
    return columns.one_hot(integer("eye: M", M) or N, dtype=dtype, out=out)
