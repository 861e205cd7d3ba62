"""Calls of the registry's operators. NumPy arrays among their inputs are copied at the call."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core, _registry
from .._dtypes import BOOL, DTYPES, FLOAT32, ROWS, dtype_code, is_float
from .._errors import InvalidTypeError, InvalidValueError
from ..context import _key_of
from . import _sources
from ._array import NDArray, deliver, wrap

Operand: TypeAlias = NDArray | npt.NDArray[Any]


def _usual_dtype(values: npt.NDArray[Any]) -> int:
    """Floats keep their precision, and integers are converted as in nd.array."""
    return (
        _sources.own_dtype(values)
        if is_float(values.dtype.newbyteorder("="))
        else _sources.default_dtype(values)
    )


def _shared_dtype(arrays: Sequence[Any]) -> int | None:
    """That of the first mxpool array, or else the one that suits all of NumPy's."""
    if ours := [each._handle.dtype for each in arrays if isinstance(each, NDArray)]:
        return ours[0]
    dtypes = [DTYPES[_usual_dtype(each)] for each in arrays]
    return dtype_code(np.result_type(*dtypes)) if dtypes else None


def _dtype_for(values: npt.NDArray[Any], shared: int | None) -> int:
    own = _sources.own_dtype(values)
    if shared is None or shared == BOOL or own in (shared, BOOL):
        return own
    if ROWS[shared].is_float:
        # Products take float32 data with narrower weights.
        return FLOAT32 if ROWS[shared].itemsize < 4 and values.itemsize > 1 else shared
    limits = np.iinfo(DTYPES[shared])
    fits = (
        not ROWS[own].is_float
        and limits.min <= values.min(initial=0) <= values.max(initial=0) <= limits.max
    )
    return shared if fits else own


def operands(
    function: str, given: Mapping[str, Any], with_own_dtype: Collection[str] = ()
) -> list[NDArray]:
    """The inputs of `function`, by name, as mxpool arrays on the context of the first such one."""
    arrays: dict[str, Any] = {}
    for key, each in given.items():
        if not isinstance(each, NDArray | np.ndarray):
            is_several = isinstance(each, list | tuple) and any(
                isinstance(x, NDArray) for x in each
            )
            raise InvalidTypeError(
                f"{function}: {key} must be an NDArray or a NumPy array, "
                f"not {type(each).__name__}; "
                + ("pass the arrays one by one, as in *arrays" if is_several else "use mx.nd.array")
            )
        arrays[key] = each if isinstance(each, NDArray) else _sources.as_numbers(each)
    ours = (each._handle.context for each in arrays.values() if isinstance(each, NDArray))
    context = next(ours, None) or _key_of(None)
    shared = _shared_dtype([each for key, each in arrays.items() if key not in with_own_dtype])
    for key, values in arrays.items():
        if not isinstance(values, NDArray):
            code = _dtype_for(values, None if key in with_own_dtype else shared)
            arrays[key] = wrap(_sources.copied(values, context, code))
    return list(arrays.values())


def operand(function: str, given: Any, key: str = "data") -> NDArray:
    return given if isinstance(given, NDArray) else operands(function, {key: given})[0]


def deliver_all(name: str, results: list[NDArray], out: Any) -> Any:
    """Honours an `out` that may be a list. A single result comes alone, and several as a list."""
    if out is not None:
        targets = out if isinstance(out, list | tuple) else [out]
        if len(targets) != len(results):
            raise InvalidValueError(
                f"{name} has {len(results)} results, but out has {len(targets)}"
            )
        results = [deliver(*pair) for pair in zip(results, targets, strict=True)]
    return results[0] if len(results) == 1 else results


@functools.lru_cache(maxsize=1024)
def _configured(op: _core.Operator, *settings: tuple[str, str]) -> _core.Call:
    return op.configure(dict(settings))


def invoke(name: str, inputs: list[Any], settings: dict[str, str], out: Any, _: str | None) -> Any:
    """Runs an operator of the registry. Several results come as a list."""
    op = _registry.operator(name)
    given = inputs[:-1] if op.takes_label and not _core.is_recording() else inputs
    while given and given[-1] is None:
        given = given[:-1]
    handles = [array._handle for array in given if isinstance(array, NDArray)]
    if len(handles) < len(given):
        keys = op.inputs or [f"input {place}" for place in range(len(given))]
        own = [key for place, key in enumerate(keys) if op.has_own_dtype(place) or key == "label"]
        arrays = operands(name, dict(zip(keys, given, strict=False)), own)
        handles = [each._handle for each in arrays]
    # The meaning of a user's own settings may change.
    call = op.configure(settings) if op.takes_any_setting else _configured(op, *settings.items())
    results = call.run(handles)
    if out is None and len(results) == 1:
        return wrap(results[0])
    return deliver_all(name, list(map(wrap, results)), out)


def invoke_reshaping(
    name: str, inputs: list[Any], settings: dict[str, str], out: Any, _: str | None
) -> Any:
    """For the methods that take `inplace`, which asks for a view."""
    wants_view = _registry.take_inplace(settings)
    result = invoke(name, inputs, settings, out, None)
    return NDArray(inputs[0]._handle.view(result.shape)) if wants_view else result
