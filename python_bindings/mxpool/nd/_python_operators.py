"""Python's operators on the core's arrays."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from .. import _core
from .._dtypes import BOOL, ROWS
from .._errors import InvalidTypeError, InvalidValueError

Operand: TypeAlias = _core.Array | float


def _matmul(a: Operand, b: Operand) -> _core.Array:
    if not (isinstance(a, _core.Array) and isinstance(b, _core.Array) and a.shape and b.shape):
        raise InvalidValueError("@ takes arrays with at least one axis; use * for a number")
    return _core.matmul(a, b)


def is_truth(value: Operand) -> bool:
    return value.dtype == BOOL if isinstance(value, _core.Array) else value in (0, 1)


def _on_truths(symbol: str, name: str, a: Operand, b: Operand = 0) -> _core.Array:
    """The core has no bitwise functions, and the logical ones equal them only on truth values."""
    if not (is_truth(a) and is_truth(b)):
        raise InvalidTypeError(
            f"{symbol} takes bool arrays, True and False; "
            "write (a != 0) for the truth of other values, or a.asnumpy() for their bits"
        )
    return _core.apply(_core.functions[name], a, b)


# By the names of NumPy's ufuncs.
BITWISE = {
    "bitwise_and": functools.partial(_on_truths, "&", "logical_and"),
    "bitwise_or": functools.partial(_on_truths, "|", "logical_or"),
    "bitwise_xor": functools.partial(_on_truths, "^", "logical_xor"),
    "invert": functools.partial(_on_truths, "~", "logical_not"),
}
# Each takes two operands. A function of one ignores the second.
FUNCTIONS: dict[str, Callable[..., _core.Array]] = {
    **{name: functools.partial(_core.apply, number) for name, number in _core.functions.items()},
    **BITWISE,
    "matmul": _matmul,
}


def require_lossless(result: _core.Array, target: _core.Array) -> None:
    """An update in place from another dtype must not cut fractions off, or make numbers bools."""
    given, own = ROWS[result.dtype], ROWS[target.dtype]
    if own.code == BOOL or (given.is_float and not own.is_float):
        remedy = "&=, |=" if own.code == BOOL else "//="
        raise InvalidTypeError(
            f"the result is {given.name}, which an array of {own.name} cannot hold; "
            f"use {remedy} or astype, or write a = a + b for a new array"
        )
