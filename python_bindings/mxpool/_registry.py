"""Python functions for the core's operators, which nd and sym both offer."""

import ast
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._dtypes import ROWS, dtype_code
from ._errors import InvalidTypeError

Function: TypeAlias = Callable[..., Any]
# (operator's name, inputs with None where one is left out, settings, `out`, `name`)
Invoke: TypeAlias = Callable[[str, list[Any], dict[str, str], Any, str | None], Any]

# Settings that have no place among MXNet's arguments. Only nd.topk and nd.rank take filters, and
# they are written out by hand.
_UNLISTED = ("deterministic", "num_args", "use_exclude", "use_include")
_COMMON = frozenset({"out", "name", "attr"})
_PLAIN = frozenset({int, bool, float, str})


@functools.cache
def operator(name: str) -> _core.Operator:
    return _core.find_operator(name)


def as_text(value: Any) -> str:
    if type(value) in _PLAIN or isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim):
        return f"({', '.join(map(as_text, value))}{',' * (len(value) == 1)})"
    if hasattr(value, "_combine"):
        raise InvalidTypeError(
            f"a setting cannot be a {type(value).__name__}; see the arguments' order"
        )
    return str(value)


def take_inplace(settings: dict[str, str]) -> bool:
    text = settings.pop("inplace", "False")
    if text not in ("False", "0", "True", "1"):
        raise InvalidTypeError(f"inplace is {text!r:.80}, but must be True or False")
    return text in ("True", "1")


def settings_as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    """None stands for the default, except that an axis of None means all of them."""
    texts = {}
    for key, value in settings.items():
        if value is not None and key in ("dtype", "out_dtype"):
            texts[key] = ROWS[dtype_code(value)].name
        elif value is not None or key == "axis":
            texts[key] = f"{value}" if type(value) in _PLAIN else as_text(value)
    return texts


def _default_of(text: str) -> Any:
    try:
        return ast.literal_eval(text) if text else inspect.Parameter.empty
    except ValueError:
        return text


def _needed(op: _core.Operator, inputs: list[str], module: str) -> list[str]:
    """The inputs that a call must give. A graph makes variables of those that it lacks."""
    return [key for key in inputs if key not in op.optional_inputs and module != "mxpool.sym"]


def _signature(
    positional: list[str], by_keyword: list[str], defaults: dict[str, Any]
) -> inspect.Signature:
    """A needed setting after an optional input gets None, as Python allows nothing else there."""
    parameter = inspect.Parameter
    found = [] if positional else [parameter("data", parameter.VAR_POSITIONAL)]
    for key in positional:
        default = defaults.get(key)
        if default is parameter.empty and found and found[-1].default is not parameter.empty:
            default = None
        found.append(parameter(key, parameter.POSITIONAL_OR_KEYWORD, default=default))
    found += [
        parameter(key, parameter.KEYWORD_ONLY, default=defaults.get(key)) for key in by_keyword
    ]
    return inspect.Signature(found)


def _function(
    name: str, invoke: Invoke, module: str, names: list[str] | None = None, **extra: str
) -> Function:
    """`names` renames the inputs. `extra` has more settings, which `invoke` must take out."""
    op = operator(name)
    inputs = names or [key for key in op.inputs if key not in ("exclude", "include")]
    declared = dict(op.settings) | extra
    settings = {key: text for key, text in declared.items() if key not in _UNLISTED}
    common = ["name"] if module == "mxpool.sym" else ["out", "name"]
    order = [*inputs, *settings, *common, *(["attr"] if module == "mxpool.sym" else [])]
    beyond = _core.beyond_mxnet.get(name, ())
    if module == "mxpool.sym" and beyond not in ((), ["mode"]):  # any text would pass for a name
        beyond = (*beyond, "name", "attr")
    positional = [key for key in order if inputs and key not in beyond]
    count, nones = len(set(inputs) & set(positional)), [None] * len(inputs)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = len(args)
        if not inputs:
            arrays = [*args]
        elif given > len(positional):
            raise InvalidTypeError(f"{name} takes at most {len(positional)} arguments")
        else:
            arrays = [*args[:count]]
            if len(arrays) < len(inputs):
                arrays += map(kwargs.pop, inputs[len(arrays) :], nones)
            if kwargs and not kwargs.keys().isdisjoint(positional[:given]):
                twice = min(kwargs.keys() & positional[:given])
                raise InvalidTypeError(f"{name} got two values for {twice}")
            for place in range(count, given):
                kwargs[positional[place]] = args[place]
        if _COMMON.isdisjoint(kwargs):
            return invoke(name, arrays, settings_as_text(kwargs) if kwargs else {}, None, None)
        out, node_name = kwargs.pop("out", None), kwargs.pop("name", None)
        if node_name is not None and not isinstance(node_name, str):
            raise InvalidTypeError(f"{name}: name must be text, not {type(node_name).__name__}")
        kwargs |= kwargs.pop("attr", None) or {}
        return invoke(name, arrays, settings_as_text(kwargs), out, node_name)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, op.summary
    defaults = {key: _default_of(text) for key, text in settings.items()}
    defaults |= dict.fromkeys(_needed(op, inputs, module), inspect.Parameter.empty)
    by_keyword = [key for key in order if key not in positional]
    function.__signature__ = _signature(positional, by_keyword, defaults)  # type: ignore[attr-defined]
    return function


def functions(invoke: Invoke, module: str) -> dict[str, Function]:
    """One for each name in the registry. Those that start with '_' are MXNet's internal ones."""
    return {name: _function(name, invoke, module) for name in _core.operator_names()}


def methods(module: str, of: Mapping[str, Function], reshaping: Invoke) -> dict[str, Function]:
    """The functions `of` a module as methods. `reshaping` runs those that take `inplace`."""
    return {
        **{name: of[name] for name in _core.methods},
        **{
            name: _function(name, reshaping, module, inplace="False")
            for name in _core.viewing_methods
        },
        "broadcast_like": _function("broadcast_like", reshaping, module, ["data", "other"]),
    }
