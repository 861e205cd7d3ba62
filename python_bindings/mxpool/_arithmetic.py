"""Python's operators, for arrays and symbols alike."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from ._errors import InvalidTypeError
from ._registry import as_text, operator

_NUMBER = numbers.Real | np.bool_
# (function's name, operands by name)
_Convert: TypeAlias = Callable[[str, dict[str, Any]], list[Any]]


class _Forms(NamedTuple):
    broadcast: str
    elementwise: str
    scalar: str
    scalar_first: str


def _comparison(name: str, mirrored: str) -> _Forms:
    return _Forms(f"broadcast_{name}", f"_{name}", f"_{name}_scalar", f"_{mirrored}_scalar")


_FORMS = {
    "add": _Forms("broadcast_add", "_Plus", "_PlusScalar", "_PlusScalar"),
    "subtract": _Forms("broadcast_sub", "_Minus", "_MinusScalar", "_RMinusScalar"),
    "multiply": _Forms("broadcast_mul", "_Mul", "_MulScalar", "_MulScalar"),
    "divide": _Forms("broadcast_div", "_Div", "_DivScalar", "_RDivScalar"),
    "modulo": _Forms("broadcast_mod", "_Mod", "_ModScalar", "_RModScalar"),
    "power": _Forms("broadcast_power", "_Power", "_PowerScalar", "_RPowerScalar"),
    "maximum": _Forms("broadcast_maximum", "_Maximum", "_MaximumScalar", "_MaximumScalar"),
    "minimum": _Forms("broadcast_minimum", "_Minimum", "_MinimumScalar", "_MinimumScalar"),
    "equal": _comparison("equal", "equal"),
    "not_equal": _comparison("not_equal", "not_equal"),
    "greater": _comparison("greater", "lesser"),
    "greater_equal": _comparison("greater_equal", "lesser_equal"),
    "lesser": _comparison("lesser", "greater"),
    "lesser_equal": _comparison("lesser_equal", "greater_equal"),
    **{name: _comparison(name, name) for name in ("logical_and", "logical_or", "logical_xor")},
}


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
    _broadcasts: ClassVar[bool]

    def _needs_gradient(self) -> bool:
        """Whether autograd is recording this array, so that NumPy must not compute with it."""
        return False

    @property
    def __array_priority__(self) -> float:
        """NumPy's scalars leave an operator to us at either priority, and its arrays above 0."""
        return 1.0 if self._needs_gradient() else -1.0

    def _adopted(self, operator: str, other: Any) -> Any:
        """`other`, as one of ours if it is NumPy's and NumPy would lose this array's gradient."""
        return other

    def _apply(self, operator: str, others: list[Any], settings: dict[str, str]) -> Any:
        raise NotImplementedError

    def _combine(self, name: str, other: Any, reflected: bool) -> Any:
        forms = _FORMS[name]
        if isinstance(other, np.ndarray):
            other = self._adopted(name, other)
        if isinstance(other, Arithmetic) and other._broadcasts == self._broadcasts:
            left, right = (other, self) if reflected else (self, other)
            return left._apply(
                forms.broadcast if self._broadcasts else forms.elementwise, [right], {}
            )
        if not isinstance(other, _NUMBER):
            return NotImplemented
        scalar = as_text(int(other) if isinstance(other, bool | np.bool_) else other)
        return self._apply(
            forms.scalar_first if reflected else forms.scalar, [], {"scalar": scalar}
        )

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

    def __neg__(self) -> Any:
        return self._apply("negative", [], {})

    def __abs__(self) -> Any:
        return self._apply("abs", [], {})


def _summary(name: str) -> str:
    meaning = operator(_FORMS[name].broadcast).summary.removesuffix(", with broadcasting.")
    return f"{meaning}, element by element. Either operand may be a number."


def _function(name: str, module: str, convert: _Convert | None) -> Callable[[Any, Any], Any]:
    names = _OPERANDS.get((module, name), ("lhs", "rhs"))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in names])

    def function(*args: Any, **kwargs: Any) -> Any:
        lhs, rhs = args if len(args) == 2 and not kwargs else signature.bind(*args, **kwargs).args
        if convert and (isinstance(lhs, np.ndarray) or isinstance(rhs, np.ndarray)):
            given = {"lhs": lhs, "rhs": rhs}
            arrays = {key: each for key, each in given.items() if not isinstance(each, _NUMBER)}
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
    function.__module__, function.__doc__ = module, _summary(name)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def functions(module: str, convert: _Convert | None = None) -> dict[str, Callable[[Any, Any], Any]]:
    """add, maximum, greater and the others. `convert` lets them take NumPy's arrays."""
    return {name: _function(name, module, convert) for name in _FORMS}
