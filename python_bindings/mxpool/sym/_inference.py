"""The core's inference, in MXNet's conventions."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .. import _core
from .._checks import shape_tuple
from .._dtypes import DTYPES, dtype_code
from .._errors import InvalidValueError, UnsupportedError

if TYPE_CHECKING:
    from ._symbol import Symbol

# Shapes or dtypes of the arguments, the outputs and the auxiliary states. All None if any is
# unknown.
Inferred: TypeAlias = tuple[list[Any], list[Any], list[Any]] | tuple[None, None, None]

# The core's mark for a dimension that is not known. MXNet's is 0.
UNKNOWN = -1
_MOST_NAMED = 10


def _by_name(symbol: "Symbol", args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if args and kwargs:
        raise InvalidValueError("give the arguments either by position or by name, not both")
    names = symbol.list_arguments()
    if len(args) > len(names):
        raise InvalidValueError(f"got {len(args)} arguments, but the graph has {len(names)}")
    inputs = symbol.list_inputs()
    if strangers := [name for name in kwargs if name not in inputs]:
        raise InvalidValueError(
            f"the graph has no input '{strangers[0]}'; it has {', '.join(inputs[:_MOST_NAMED])}"
        )
    given = kwargs or dict(zip(names, args, strict=False))
    return {name: value for name, value in given.items() if value is not None}


def _require_supported(symbol: "Symbol") -> None:
    if problems := _core.problems(symbol._outputs, False):
        raise UnsupportedError(
            f"nothing can be inferred through operators that are not supported: "
            f"{', '.join(problems)}"
        )


def _arranged(
    symbol: "Symbol", variables: Mapping[str, Any], outputs: list[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    return (
        [variables[name] for name in symbol.list_arguments()],
        outputs,
        [variables[name] for name in symbol.list_auxiliary_states()],
    )


def _as_tuple(shape: list[int] | None) -> tuple[int, ...]:
    return tuple(max(dim, 0) for dim in shape or ())


def is_complete(shape: list[int] | None) -> bool:
    return shape is not None and UNKNOWN not in shape


def shapes_of(
    symbol: "Symbol", args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, list[int] | None], list[list[int] | None]]:
    """The shapes of the variables and of the outputs."""
    given = {name: shape_tuple(shape) for name, shape in _by_name(symbol, args, kwargs).items()}
    partial = {name: [dim or UNKNOWN for dim in shape] for name, shape in given.items() if shape}
    return _core.infer_shapes(symbol._outputs, partial, False)


def left_open(variables: Mapping[str, list[int] | None]) -> str:
    names = [name for name, shape in variables.items() if not is_complete(shape)]
    return ", ".join(names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED))


def infer_shape(
    symbol: "Symbol", args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool
) -> Inferred:
    if not partial:
        _require_supported(symbol)
    variables, outputs = shapes_of(symbol, args, kwargs)
    if not partial and not all(map(is_complete, [*variables.values(), *outputs])):
        warnings.warn(f"cannot infer the shapes of {left_open(variables)}; give them", stacklevel=3)
        return None, None, None
    shapes = {name: _as_tuple(shape) for name, shape in variables.items()}
    return _arranged(symbol, shapes, list(map(_as_tuple, outputs)))


def dtypes_of(
    symbol: "Symbol", args: Sequence[Any], kwargs: Mapping[str, Any], fills_in: bool
) -> tuple[dict[str, Any], list[Any]]:
    """The dtypes of the variables and the outputs. With `fills_in`, unknown ones are float32."""
    given = {name: dtype_code(dtype) for name, dtype in _by_name(symbol, args, kwargs).items()}
    variables, outputs = _core.infer_types(symbol._outputs, given, fills_in)
    dtypes = {
        code: code if code is None else DTYPES[code] for code in (*variables.values(), *outputs)
    }
    return {name: dtypes[code] for name, code in variables.items()}, [dtypes[c] for c in outputs]


def infer_type(
    symbol: "Symbol", args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool
) -> Inferred:
    if not partial:
        _require_supported(symbol)
    variables, outputs = dtypes_of(symbol, args, kwargs, False)
    if not partial and None in [*variables.values(), *outputs]:
        return None, None, None
    return _arranged(symbol, variables, outputs)
