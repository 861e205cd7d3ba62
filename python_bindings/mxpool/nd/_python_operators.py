"""The operators that Python has and MXNet lacks: @, //, &, |, ^ and ~, with NumPy's meaning.

Each is an expression over the core's operators, so it is lazy.
"""

import functools
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._errors import InvalidTypeError, InvalidValueError
from . import _masks, _numpy_protocol
from ._classes import is_array, wrap

if TYPE_CHECKING:
    from ._array import NDArray

_Method: TypeAlias = Callable[["NDArray", "NDArray | float"], "NDArray"]
_Update: TypeAlias = Callable[["NDArray", Any], "NDArray"]
_Function: TypeAlias = Callable[[Any, Any], Any]
_NUMBER = numbers.Real | np.bool_


def left_to_numpy(by_numpy: _Function) -> _Update:
    """For `a //= numpy_array` and others that only NumPy computes: `a` stays one of our arrays."""

    def update(self: "NDArray", other: Any) -> Any:
        if not isinstance(other, np.ndarray):
            return NotImplemented
        result = by_numpy(np.asarray(self), other)
        return wrap(_numpy_protocol.stored(result, self._handle.context))

    return update


def methods(
    symbol: str, function: _Function, by_numpy: _Function
) -> tuple[_Method, _Method, _Update]:
    """An operator, its reflection and its update. `function` gets an array and either kind."""

    def method(self: "NDArray", other: Any) -> Any:
        other = self._adopted(symbol, other)
        # NumPy computes the result if one of its arrays or scalars is on the right.
        is_number = isinstance(other, numbers.Real) and not isinstance(other, np.generic)
        return function(self, other) if is_array(other) or is_number else NotImplemented

    def reflected(self: "NDArray", other: Any) -> Any:
        other = self._adopted(symbol, other)
        is_known = is_array(other) or isinstance(other, _NUMBER)
        return function(other, self) if is_known else NotImplemented

    def update(self: "NDArray", other: Any) -> Any:
        other = self._adopted(symbol, other)
        if is_array(other) or isinstance(other, _NUMBER):
            return self._take(function(self, other))
        return left_to_numpy(by_numpy)(self, other)

    method.__doc__ = reflected.__doc__ = function.__doc__
    update.__doc__ = f"Writes the result of {symbol} to this array."
    return method, reflected, update


def _with_batch(matrices: "NDArray", batch: tuple[int, ...]) -> "NDArray":
    while matrices.ndim < len(batch) + 2:
        matrices = matrices.expand_dims(0)
    if matrices.shape[:-2] == batch:
        return matrices
    # To broadcast_to, a length of 0 means "as it is".
    matrices = matrices[tuple(slice(None if size else 0) for size in batch)]
    return matrices.broadcast_to(batch + matrices.shape[-2:])


def matmul(a: Any, b: Any) -> "NDArray":
    """The matrix product. Leading axes broadcast, as in NumPy."""
    if not (is_array(a) and is_array(b) and a.ndim and b.ndim):
        raise InvalidValueError("@ takes arrays with at least one axis; use * for a number")
    shapes = f"@ cannot multiply shapes {a.shape} and {b.shape}"
    depth = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != depth:
        raise InvalidValueError(f"{shapes}: the inner lengths are {a.shape[-1]} and {depth}")
    if b.ndim <= 2:
        product = a._apply("dot", [b], {})
        return product.reshape(()) if a.ndim == b.ndim == 1 else product
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InvalidValueError(f"{shapes}: the leading axes do not broadcast") from None
    product = _with_batch(a, batch)._apply("batch_dot", [_with_batch(b, batch)], {})
    return product.squeeze(-2) if a.ndim == 1 else product


def _as_array(number: Any, like: "NDArray") -> "NDArray":
    dtype = np.dtype(like.dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= number <= limits.max or number != int(number):
            raise InvalidValueError(
                f"//: {number} is not a value of {dtype}; convert the array with astype"
            )
        number = int(number)
    with np.errstate(over="ignore"):
        values = np.full((1,) * like.ndim, number, dtype)
    return wrap(_numpy_protocol.stored(values, like._handle.context))


def _floor_of_floats(a: "NDArray", b: "NDArray") -> "NDArray":
    """NumPy's steps. floor(a / b) would be wrong where a / b rounds up, as 1 / 0.1 does."""
    rest = abs(a) % abs(b)
    near = (a - a.sign() * rest) / b - (rest != 0) * ((a < 0) != (b < 0))
    whole = near.floor()
    return whole + (near - whole > 0.5)


def floor_divide(lhs: Any, rhs: Any) -> "NDArray":
    """The quotient, rounded down."""
    a, b = (
        each.tostype("default") if is_array(each) else _as_array(each, other)
        for each, other in ((lhs, rhs), (rhs, lhs))
    )
    dtype = np.dtype(a.dtype)
    if dtype != b.dtype:
        raise InvalidValueError(
            f"//: the operands are {dtype} and {np.dtype(b.dtype)}; convert one with astype"
        )
    if dtype.kind == "b":
        raise InvalidTypeError("// takes numbers, not bool; convert the array with astype")
    if dtype.kind != "f":
        return a / b - (a % b != 0) * ((a < 0) != (b < 0))  # the division cuts toward zero
    if dtype == np.float16:
        return _floor_of_floats(a.astype("float32"), b.astype("float32")).astype(dtype)
    return _floor_of_floats(a, b)


def _require_truths(symbol: str, value: Any) -> None:
    """The core has no bitwise operators, and the logical ones equal them only on truth values."""
    if not is_array(value):
        if value not in (0, 1):
            raise InvalidValueError(f"{symbol} takes True or False beside an array, not {value}")
    elif value.dtype != np.bool_ and not _masks.is_mask(value):
        raise InvalidTypeError(
            f"{symbol} takes comparisons' results and bool arrays, not {np.dtype(value.dtype)} "
            "values; write (a != 0) for their truth, or a.asnumpy() for their bits"
        )


def _is_numpy_bool(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.bool_


def logical(symbol: str, name: str, by_numpy: _Function) -> tuple[_Method, _Method, _Update]:
    def function(lhs: Any, rhs: Any) -> "NDArray":
        """The logical operator, for masks and bool arrays."""
        _require_truths(symbol, lhs)
        _require_truths(symbol, rhs)
        first, second = (lhs, rhs) if is_array(lhs) else (rhs, lhs)
        if is_array(second):
            second = second.astype(first.dtype, copy=False)
        result: NDArray = first._combine(name, second, False)
        return result

    plain, reflected, plain_update = methods(symbol, function, by_numpy)

    @functools.wraps(plain)
    def method(self: "NDArray", other: Any) -> Any:
        # NumPy would take a mask for the numbers that it holds.
        if _masks.is_mask(self) and _is_numpy_bool(other) and not self._needs_gradient():
            return by_numpy(np.asarray(self, bool), other)
        return plain(self, other)

    @functools.wraps(plain_update)
    def update(self: "NDArray", other: Any) -> Any:
        if _masks.is_mask(self) and isinstance(other, np.ndarray) and _is_numpy_bool(other):
            other = wrap(_numpy_protocol.stored(other, self._handle.context))
        return plain_update(self, other)

    return method, reflected, update


def invert(a: "NDArray") -> "NDArray":
    """The logical not, for masks and bool arrays."""
    _require_truths("~", a)
    return a._apply("logical_not", [], {})
