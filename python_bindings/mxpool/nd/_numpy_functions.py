"""NumPy's functions that the core computes, with NumPy's meaning and on the core's arrays.

Each has those of NumPy's arguments that it serves, and gives NotImplemented where it cannot.
"""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from .. import _core
from .._checks import shape_tuple
from .._dtypes import BOOL, ROWS, dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import cpu
from . import _indexing, _sources
from ._python_operators import FUNCTIONS

Array = _core.Array
SERVED: dict[Any, tuple[Callable[..., Any], inspect.Signature]] = {}
_HOST = cpu()._key


def _serves(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def enter(own: Callable[..., Any]) -> Callable[..., Any]:
        SERVED.update(dict.fromkeys(functions, (own, inspect.signature(own))))
        return own

    return enter


def _operand(value: Any) -> Array | float:
    given = value if isinstance(value, Array) else _sources.operand(value, _HOST)
    return _array(value) if given is None else given


def _array(value: Any) -> Array:
    if isinstance(handle := getattr(value, "_handle", value), Array):
        return handle
    values = _sources.as_numbers(value)
    return _sources.copied(values, _HOST, _sources.own_dtype(values))


def _as(a: Array, dtype: Any) -> Array:
    return a if dtype is None else a.astype(dtype_code(dtype))


def _flat(a: Array) -> Array:
    return _core.reshape(a, (math.prod(a.shape),))


def _reduced(reduce: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = () if axis is None else shape_tuple(axis)
    return reduce(_array(a), axes, bool(keepdims)) if axes or axis is None else NotImplemented


def _added(
    reduce: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    result = _reduced(reduce, _as(_array(a), dtype), axis, keepdims=keepdims)
    return result if result is NotImplemented else _as(result, dtype)


def _counted(test: str, a: Array, axes: Sequence[int], keepdims: bool) -> Array:
    return _core.sum(FUNCTIONS[test](a, 0), axes, keepdims)


def _located(locate: Any, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    a = _array(a)
    if axis is not None:
        return locate(a, operator.index(axis), bool(keepdims))
    return _core.reshape(locate(_flat(a), 0, False), (1,) * len(a.shape) * bool(keepdims))


def _sorted(
    gives_indices: bool, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None
) -> Array:
    lines = _flat(_array(a)) if axis is None else _array(a)
    return _core.sorted(lines, operator.index(axis or 0), gives_indices)


def _partitioned(
    gives_indices: bool, a: Any, kth: Any, axis: int | None = -1, kind: Any = None
) -> Array:
    """A sort is a partition at every place, and either end of a lazy one is found by top-k."""
    places = np.asarray(kth)
    if places.dtype.kind not in "iu":
        raise InvalidTypeError(f"kth takes integers, not {kth!r:.80}")
    result = _sorted(gives_indices, a, axis)
    length = result.shape[axis or 0]
    if all(result.shape) and np.any((places < -length) | (places >= length)):
        raise InvalidValueError(f"kth {kth!r:.80} is out of bounds for an axis of size {length}")
    return result


def _filled(value: float, a: Any, dtype: Any = None) -> Array:
    a = _array(a)
    return _core.full(a.shape, value, a.dtype if dtype is None else dtype_code(dtype), a.context)


def _variance(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    if (mean := _reduced(_core.mean, a := _array(a), axis, keepdims=True)) is NotImplemented:
        return mean
    count = math.prod(a.shape) // max(math.prod(mean.shape), 1)
    squares = FUNCTIONS["square"](FUNCTIONS["subtract"](a, mean), 0)
    return FUNCTIONS["multiply"](
        _reduced(_core.mean, squares, axis, keepdims=keepdims),
        count / (count - ddof) if count > ddof else math.nan,
    )


@_serves(np.std)
@wraps(_variance)
def _deviation(*args: Any, **kwargs: Any) -> Any:
    variance = _variance(*args, **kwargs)
    return variance if variance is NotImplemented else FUNCTIONS["sqrt"](variance, 0)


def _rearranged(function: Any, a: Any, *args: Any, **kwargs: Any) -> Array:
    """NumPy works out the order of the axes on an empty array, whose lengths tell them apart."""
    a = _array(a)
    return _core.transpose(a, function(np.empty(range(len(a.shape))), *args, **kwargs).shape)


def _reshaped(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy works out the shape on an array whose elements take no memory."""
    a = _array(a)
    if any(isinstance(each, str) and each != "C" for each in (*args, *kwargs.values())):
        return NotImplemented
    return _core.reshape(a, function(np.empty(a.shape, []), *args, **kwargs).shape)


def _any(a: Array, axes: Sequence[int], keepdims: bool) -> Array:
    return FUNCTIONS["greater"](_counted("not_equal", a, axes, keepdims), 0)


def _all(a: Array, axes: Sequence[int], keepdims: bool) -> Array:
    return FUNCTIONS["equal"](_counted("equal", a, axes, keepdims), 0)


_serves(np.sum)(partial(_added, _core.sum))
_serves(np.mean)(partial(_added, _core.mean))
_serves(np.max, np.amax)(partial(_reduced, _core.max))
_serves(np.min, np.amin)(partial(_reduced, _core.min))
_serves(np.count_nonzero)(partial(_reduced, partial(_counted, "not_equal")))
_serves(np.any)(partial(_reduced, _any))
_serves(np.all)(partial(_reduced, _all))
_serves(np.argmax)(partial(_located, _core.argmax))
_serves(np.argmin)(partial(_located, _core.argmin))
_serves(np.sort)(partial(_sorted, False))
_serves(np.argsort)(partial(_sorted, True))
_serves(np.partition)(partial(_partitioned, False))
_serves(np.argpartition)(partial(_partitioned, True))
_serves(np.zeros_like)(partial(_filled, 0))
_serves(np.ones_like)(partial(_filled, 1))
_serves(np.var)(_variance)
_each: Any
for _each in np.transpose, np.swapaxes, np.moveaxis:
    _serves(_each)(partial(_rearranged, _each))
# Not np.ravel, from which SciPy expects an array of NumPy's.
for _each in np.reshape, np.squeeze, np.expand_dims:
    _serves(_each)(partial(_reshaped, _each))


@_serves(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _array(x)
    is_of_vectors = len(x.shape if axis is None else shape_tuple(axis)) == 1
    ord = None if ord == "fro" and not is_of_vectors else ord
    if ord is not None and not (is_of_vectors and ord in (1, 2)):
        return NotImplemented
    order = int(ord or 2)
    return _reduced(
        lambda a, axes, keeps: _core.norm(a, axes, keeps, order), x, axis, keepdims=keepdims
    )


@_serves(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = _array(a), _array(b)
    is_served = (
        a.shape and len(b.shape) in (1, 2) and (ROWS[a.dtype].is_float or ROWS[b.dtype].is_float)
    )
    return _core.matmul(a, b) if is_served else NotImplemented


@_serves(np.where)
def _where(condition: Any, x: Any, y: Any) -> Array:
    choices = (
        _array(each) if isinstance(each, bool | np.bool_) else _operand(each) for each in (x, y)
    )
    return _core.where(_array(condition), *choices)


@_serves(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    result = _array(a)
    for name, bound in (("maximum", a_min), ("minimum", a_max)):
        result = result if bound is None else FUNCTIONS[name](result, _operand(bound))
    return result


@_serves(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0) -> Array:
    parts = [_flat(_array(each)) if axis is None else _array(each) for each in arrays]
    return _core.concatenate(parts, operator.index(axis or 0))


@_serves(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Array:
    return _core.stack([_array(each) for each in arrays], operator.index(axis))


@_serves(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Array:
    return _core.broadcast_to(_array(array), shape_tuple(shape))


@_serves(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    return _core.tile(_array(A), shape_tuple(reps)) if all(shape_tuple(reps)) else NotImplemented


@_serves(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if not isinstance(repeats, int | np.integer):
        return NotImplemented
    return _core.repeat(
        _flat(_array(a)) if axis is None else _array(a), int(repeats), operator.index(axis or 0)
    )


@_serves(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a, ids = _flat(_array(a)) if axis is None else _array(a).tostype(0), _array(indices)
    if ids.dtype == BOOL or not ids.shape:
        return NotImplemented
    try:
        before = range(len(a.shape))[axis or 0]
    except IndexError:
        raise InvalidValueError(f"shape {a.shape} has no axis {axis}") from None
    source, choices, shape = _indexing.select(a, (*[slice(None)] * before, indices))
    return source.select(choices, shape)
