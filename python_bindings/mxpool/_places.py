"""Which parameter each positional argument of an operator goes to.

The order is MXNet's. Released programs also leave some parameters out, as in softmax(x, 0), and
argmax has one more than MXNet's. So those parameters are optional places: a value that cannot be
meant for an optional place skips that place, and all later optional places.
"""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._checks import DTYPE_CODES

_Test: TypeAlias = Callable[[Any], bool]


def _is_flag(value: Any) -> bool:
    return isinstance(value, numbers.Integral | np.bool_)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_dtype(value: Any) -> bool:
    if isinstance(value, str):
        try:
            return np.dtype(value) in DTYPE_CODES
        except (TypeError, ValueError, SyntaxError):
            return False
    return value is None or isinstance(value, type | np.dtype)


def _is_spelt_dtype(value: Any) -> bool:
    """Like _is_dtype, but rejects short codes: "e" or "u1" is more likely a node's name."""
    return _is_dtype(value) and not (isinstance(value, str) and len(value) <= 2)


def _is_anything(_: Any) -> bool:
    return True


# Optional places, each with the test of whether a value can be meant for it. The settings that an
# operator ignores are optional too, and the first of each run of them is tested.
_BY_OPERATOR: dict[str, dict[str, _Test]] = {
    "Dropout": {
        "mode": lambda value: isinstance(value, str) and value in ("training", "always"),
        "axes": _is_anything,
    },
    "Embedding": {"dtype": _is_spelt_dtype},
    "SoftmaxOutput": {
        "grad_scale": _is_number,
        "ignore_label": _is_anything,
        "use_ignore": _is_anything,
    },
    "argmax": {"dtype": _is_dtype},
    "argmin": {"dtype": _is_dtype},
    "softmax": {"length": lambda value: not isinstance(value, numbers.Real | str)},
}
_IGNORED: dict[str, _Test] = {
    "cudnn_off": lambda value: value is None or _is_flag(value),
    "grad_scale": _is_number,
    "is_int": _is_flag,
    "margin": _is_number,
    "sparse_grad": _is_flag,
}


def optional(op: _core.Operator) -> dict[str, _Test]:
    ignored = {key: _IGNORED.get(key, _is_anything) for key in op.ignored}
    return ignored | _BY_OPERATOR.get(op.name, {}) | {"inplace": _is_flag}


def order_for(args: Sequence[Any], order: list[str], optional: Mapping[str, _Test]) -> list[str]:
    """`order` without the optional places that these arguments pass over."""
    for place, (key, value) in enumerate(zip(order, args, strict=False)):
        if key in optional and not optional[key](value):
            return order[:place] + [later for later in order[place:] if later not in optional]
    return order


def also_named(function: Callable[..., Any], **own_names: str) -> Callable[..., Any]:
    """Wraps `function` to accept MXNet's keywords too. `own_names` maps those to its own."""

    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        theirs = {own_names[key]: kwargs.pop(key) for key in kwargs.keys() & own_names.keys()}
        return function(*args, **kwargs, **theirs)

    return renaming
