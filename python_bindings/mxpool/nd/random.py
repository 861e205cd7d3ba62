"""Random arrays. They are lazy, and have the same values at every read and under any budget."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._checks import ShapeLike, finite, integer, shape_tuple
from .._dtypes import BOOL, DTYPES, ROWS, dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context, _key_of
from ._array import NDArray, deliver, handle_of
from ._invoke import Operand, operand

__all__ = ["normal", "randint", "randn", "shuffle", "uniform"]

_BITS, _UNIFORM, _NORMAL = range(3)


def _deliver(values: NDArray, kind: type[np.generic], out: NDArray | None) -> NDArray:
    if out is not None and out.stype != "default":
        # It will store every value, so what cannot fit is refused before the search for zeros.
        _core.empty(out.context._key, out.shape, out._handle.dtype)
    return deliver(values.astype(kind, copy=False), out)


def _draw(
    distribution: int, shape: ShapeLike | None, dtype: Any, ctx: Context | None, out: NDArray | None
) -> tuple[NDArray, type[np.generic]]:
    """The core's numbers, and the dtype that the result is to have."""
    target = None if out is None else handle_of("out", out)
    dims = shape_tuple(shape) if shape is not None else target.shape if target else (1,)
    if target and dims != target.shape:
        raise InvalidValueError(f"shape is {dims}, but out has {target.shape}")
    usual = "int32" if distribution == _BITS else "float32"
    code = target.dtype if target and dtype is None else dtype_code(dtype or usual)
    if ROWS[code].is_float == (distribution == _BITS) or code == BOOL:
        wanted = "integers" if distribution == _BITS else "floats"
        raise InvalidTypeError(f"these random numbers are {wanted}, not {ROWS[code].name}")
    key = target.context if target else _key_of(ctx)
    return NDArray(_core.random(distribution, key, dims, code)), DTYPES[code]


def _draw_for_each(
    distribution: int, first: Any, second: Any, shape: ShapeLike | None, dtype: Any
) -> tuple[NDArray, type[np.generic], NDArray, NDArray]:
    """As _draw, for parameters that are arrays. It also gives them, ready to broadcast."""
    if not isinstance(first, NDArray) or not isinstance(second, NDArray):
        raise InvalidTypeError("a distribution's parameters must be all numbers or all arrays")
    if first.shape != second.shape:
        raise InvalidValueError(f"the parameters' shapes differ: {first.shape}, {second.shape}")
    own = () if shape is None else shape_tuple(shape)
    unit, kind = _draw(distribution, first.shape + own, dtype or first.dtype, first.context, None)
    spread = first.shape + (1,) * len(own)
    first, second = (each.astype(unit.dtype).reshape(spread) for each in (first, second))
    return unit, kind, first, second


def uniform(
    low: float | NDArray = 0,
    high: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """Floats from `low` up to `high`. Arrays of bounds give `shape` numbers for each pair."""
    if isinstance(low, NDArray) or isinstance(high, NDArray):
        unit, kind, lows, highs = _draw_for_each(_UNIFORM, low, high, shape, dtype)
        return _deliver(unit * (highs - lows) + lows, kind, out)
    low, high = finite("uniform: low", low), finite("uniform: high", high)
    if low > high:
        raise InvalidValueError(f"uniform: low is {low}, which is above high, {high}")
    unit, kind = _draw(_UNIFORM, shape, dtype, ctx, out)
    # Rounding alone could reach `high`.
    last = float(np.nextafter(np.array(high, kind), np.array(-math.inf, kind)))
    return _deliver((unit * (high - low) + low).clip(low, max(low, last)), kind, out)


def normal(
    loc: float | NDArray = 0,
    scale: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """Gaussian floats. Arrays of parameters give `shape` numbers for each pair."""
    if isinstance(loc, NDArray) or isinstance(scale, NDArray):
        unit, kind, loc, scale = _draw_for_each(_NORMAL, loc, scale, shape, dtype)
    else:
        loc, scale = finite("normal: loc", loc), finite("normal: scale", scale)
        if scale < 0:
            raise InvalidValueError(f"normal: scale is {scale}, but cannot be negative")
        unit, kind = _draw(_NORMAL, shape, dtype, ctx, out)
    return _deliver(unit * scale + loc, kind, out)


def randn(
    *shape: int,
    loc: float | NDArray = 0,
    scale: float | NDArray = 1,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """As normal, with the dimensions one by one."""
    return normal(loc, scale, shape or None, dtype, ctx, out)


def randint(
    low: int,
    high: int,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """Integers from `low` up to `high`, int32 by default."""
    low, high = integer("randint: low", low), integer("randint: high", high)
    if low >= high:
        raise InvalidValueError(f"randint: low is {low}, which is not below high, {high}")
    span = integer("randint: high - low", high - low)
    bits, kind = _draw(_BITS, shape, dtype, ctx, out)
    limits = np.iinfo(np.dtype(kind).name)
    if low < limits.min or high - 1 > limits.max:
        raise InvalidValueError(f"randint: {low} up to {high} does not fit in {np.dtype(kind)}")
    return _deliver(bits % span + low, kind, out)


def shuffle(data: Operand, out: NDArray | None = None, name: str | None = None) -> NDArray:
    """The rows of `data` in a random order."""
    data = operand("shuffle", data)
    if not data.shape:
        raise InvalidValueError("shuffle: an array of shape () has no rows")
    bits, _ = _draw(_BITS, len(data), None, data.context, None)
    return deliver(data.take(bits.argsort(dtype="int64")), out)


def _random_uniform(
    low: float = 0,
    high: float = 1,
    shape: ShapeLike | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The same as random.uniform, but `ctx` comes before `dtype`."""
    return uniform(low, high, shape, dtype, ctx, out)


def _random_normal(
    loc: float = 0,
    scale: float = 1,
    shape: ShapeLike | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The same as random.normal, but `ctx` comes before `dtype`."""
    return normal(loc, scale, shape, dtype, ctx, out)
