"""Arguments as users give them, turned into what the core takes."""

import importlib
import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from . import _core
from ._errors import InvalidTypeError, InvalidValueError, UnsupportedError

Integer: TypeAlias = int | np.integer[Any]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

STYPES = ("default", "row_sparse", "csr")


def choice(what: str, value: Any, choices: Sequence[str]) -> int:
    """The place of `value` among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidValueError(f"{what} is {value!r}, but must be one of {', '.join(choices)}")
    return choices.index(value)


def integer(what: str, value: Any) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} must be an integer, not {value!r}") from None
    if not -(2**63) <= whole < 2**63:
        raise InvalidValueError(f"{what} is {whole}, which does not fit in 64 bits")
    return whole


def finite(what: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{what} must be a number, not {value!r:.80}") from None
    if not math.isfinite(number):
        raise InvalidValueError(f"{what} is {number}, but must be finite")
    return number


def shape_tuple(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, tuple | list | range) or np.ndim(shape) == 1:
        return tuple(integer(f"each dimension of shape {shape}", dim) for dim in shape)
    return (integer("a shape that is not a tuple", shape),)


def size_in_bytes(what: str, size: Any, whole: int | None = None) -> int:
    """`whole` is what a percentage is a share of."""
    if isinstance(size, str):
        if whole is None and "%" in size:
            raise InvalidValueError(f"{what} cannot be a percentage here, as {size!r} is")
        return _core.parse_size(size, whole or 0)
    if isinstance(size, float) and size.is_integer():
        size = int(size)
    if isinstance(size, bool) or not hasattr(size, "__index__") or size < 0:
        raise InvalidValueError(
            f'{what} must be a whole number of bytes or text such as "256MiB", not {size!r}'
        )
    return integer(what, size)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"this needs {module}: pip install 'mxpool[{extra}]' ({error})"
        ) from None
