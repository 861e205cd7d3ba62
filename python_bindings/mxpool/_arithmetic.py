"""Python's operators, for arrays and symbols alike."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._errors import InvalidTypeError

NUMBER = numbers.Real | np.bool_
# (function's name, operands by name)
_Convert: TypeAlias = Callable[[str, dict[str, Any]], list[Any]]


# MXNet's names for the operands, where they are not lhs and rhs.
_OPERANDS = {
    ("mxpool.nd", "power"): ("base", "exp"),
    ("mxpool.sym", "power"): ("base", "exp"),
    ("mxpool.sym", "maximum"): ("left", "right"),
    ("mxpool.sym", "minimum"): ("left", "right"),
}


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._combine(name, other, reflected)


class Arithmetic:
    __slots__ = ()

    def _combine(self, name: str, other: Any, reflected: bool) -> Any:
        """The function of this name in the core's table, or NotImplemented."""
        raise NotImplementedError

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __mod__, __rmod__ = _method("modulo"), _method("modulo", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __lt__, __le__ = _method("lesser"), _method("lesser_equal")
    __hash__ = object.__hash__


def _function(name: str, module: str, convert: _Convert | None) -> Callable[[Any, Any], Any]:
    names = _OPERANDS.get((module, name), ("lhs", "rhs"))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    summary = f"{_core.arithmetic[name][0]}, element by element. Either operand may be a number."
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in names])

    def function(*args: Any, **kwargs: Any) -> Any:
        lhs, rhs = args if len(args) == 2 and not kwargs else signature.bind(*args, **kwargs).args
        if convert and (isinstance(lhs, np.ndarray) or isinstance(rhs, np.ndarray)):
            given = {"lhs": lhs, "rhs": rhs}
            arrays = {key: each for key, each in given.items() if not isinstance(each, NUMBER)}
            lhs, rhs = (given | dict(zip(arrays, convert(name, arrays), strict=True))).values()
        result = NotImplemented
        if isinstance(lhs, Arithmetic):
            result = lhs._combine(name, rhs, False)
        elif isinstance(rhs, Arithmetic):
            result = rhs._combine(name, lhs, True)
        if result is NotImplemented:
            raise InvalidTypeError(
                f"{name} cannot take {type(lhs).__name__} and {type(rhs).__name__}; use mx.nd.array"
            )
        return result

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, summary
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def functions(module: str, convert: _Convert | None = None) -> dict[str, Callable[[Any, Any], Any]]:
    """add, maximum, greater and the others. `convert` lets them take NumPy's arrays."""
    return {name: _function(name, module, convert) for name in _core.arithmetic}
