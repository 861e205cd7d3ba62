"""What NumPy's ufuncs and functions do with our arrays, which this module knows by their handles.

The core computes those that it has. Any other gets copies, unless that would lose something.
"""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import ROWS, typed
from .._errors import InvalidTypeError, OutOfMemoryError, UnsupportedError
from ..context import cpu
from . import _sources
from ._numpy_functions import SERVED
from ._python_operators import BITWISE, FUNCTIONS, is_truth

_READS_NO_VALUES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_WRITES_TO_FIRST = {np.put, np.place, np.put_along_axis, np.fill_diagonal}
# These have no signature to inspect.
_COMPILED: dict[Any, tuple[int, str]] = {
    np.dot: (2, "out"),
    np.concatenate: (2, "out"),
    np.copyto: (0, "dst"),
    np.putmask: (0, "a"),
}
_HOST = cpu()._key
# Smaller copies are not worth the time that asking for the budget takes.
_SMALL_BYTES = 1 << 16


def _handle(value: Any) -> _core.Array | None:
    handle = getattr(value, "_handle", None)
    return handle if isinstance(handle, _core.Array) else None


def _has_gradient(array: _core.Array) -> bool:
    return _core.is_recorded(array) and ROWS[array.dtype].is_float


def _refuse_gradient(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} would drop the gradient of a recorded array; use an mx.nd function, "
        "or detach() or asnumpy() if no gradient is meant"
    )


def _copy(what: str, array: _core.Array, itemsize: int = 1) -> npt.NDArray[Any]:
    size = math.prod(array.shape) * max(ROWS[array.dtype].itemsize, itemsize)
    if size > _SMALL_BYTES and size > (stats := _core.stats(_HOST))["budget"]:
        raise OutOfMemoryError(
            f"{what} would copy all {size:,} bytes of an array of shape {array.shape}, and the "
            f"budget is {stats['budget']:,}; use mx.nd functions, iter_chunks() or to_npy(), "
            "or asnumpy() if the copy is meant",
            size,
            stats["budget"],
            stats["in_use"],
        )
    return typed(_core.to_numpy(array), array.dtype)


def values_of(array: _core.Array, dtype: Any) -> npt.NDArray[Any]:
    """For __array__, which NumPy may call without the user's knowing."""
    if _has_gradient(array):
        raise _refuse_gradient("a conversion to NumPy")
    return np.asarray(_copy("NumPy", array, np.dtype(dtype or bool).itemsize), dtype)


def _holds_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_holds_floats, result))
    return (
        isinstance(result, float) or getattr(getattr(result, "dtype", None), "kind", "i") in "fcV"
    )


def _plain(name: str, value: Any, read: list[_core.Array]) -> Any:
    """With copies in the place of our arrays, which are added to `read`."""
    if type(value) in (list, tuple):
        return type(value)(_plain(name, each, read) for each in value)
    if (array := _handle(value)) is None:
        return value
    read.append(array)
    return _copy(name, array)


@functools.cache
def _written_by(function: Any) -> tuple[int | None, str]:
    """The place and the name of the argument that it writes to."""
    if function in _COMPILED:
        return _COMPILED[function]
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
    except ValueError:
        names = []
    if function in _WRITES_TO_FIRST:
        return 0, names[0]
    return names.index("out") if "out" in names else None, "out"


def _on_copies(
    name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], written: Any
) -> Any:
    targets = written if isinstance(written, tuple) else (written,)
    if any(map(_handle, targets)):
        raise InvalidTypeError(
            f"{name} cannot write to an mxpool array; assign with a[...] = values"
        )
    read: list[_core.Array] = []
    args = _plain(name, tuple(args), read)
    kwargs = {key: _plain(name, each, read) for key, each in kwargs.items()}
    has_gradient = any(map(_has_gradient, read))
    if has_gradient and _holds_floats(targets):
        raise _refuse_gradient(f"{name}, which writes to a NumPy array (x += a for x = x + a),")
    result = function(*args, **kwargs)
    if has_gradient and _holds_floats(result):
        raise _refuse_gradient(name)
    return result


def ufunc_result(ufunc: Any, inputs: Sequence[Any], context: tuple[int, int]) -> _core.Array | None:
    """None unless the core has this function, for these operands."""
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc or not (
        name in _core.ufuncs or name in (*BITWISE, "matmul")
    ):
        return None
    given = (np.asarray(each) if isinstance(each, list | tuple) else each for each in inputs)
    operands: list[Any] = [_sources.operand(each, context) for each in given]
    if None in operands or (name in BITWISE and not all(map(is_truth, operands))):
        return None
    if name == "matmul" and not any(
        ROWS[each.dtype].is_float for each in operands if isinstance(each, _core.Array)
    ):
        return None
    first, second, *_ = *operands, 0
    return (
        _core.apply(_core.ufuncs[name], first, second)
        if name in _core.ufuncs
        else FUNCTIONS[name](first, second)
    )


def ufunc_on_copies(
    ufunc: Any, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    written = inputs[0] if method == "at" else kwargs.get("out")
    return _on_copies(
        f"the ufunc {ufunc.__name__}", getattr(ufunc, method), inputs, kwargs, written
    )


def call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], context: tuple[int, int]
) -> Any:
    """Gives a handle, or else NumPy's own result."""
    if function in _READS_NO_VALUES:
        return function._implementation(*args, **kwargs)
    if not hasattr(function, "_implementation"):  # it makes an array, and got ours as `like`
        values = _sources.as_numbers(function(*args, **kwargs))
        return _sources.copied(values, context, _sources.own_dtype(values))
    if function in SERVED:
        own, signature = SERVED[function]
        given = {
            key: each
            for key, each in kwargs.items()
            if each is not None or key in signature.parameters
        }
        try:
            signature.bind(*args, **given)
        except TypeError:
            pass
        else:
            if (result := own(*args, **given)) is not NotImplemented:
                return result
    place, key = _written_by(function)
    written = args[place] if place is not None and place < len(args) else kwargs.get(key)
    name = f"np{function.__module__.removeprefix('numpy')}.{function.__name__}"
    return _on_copies(name, function._implementation, args, kwargs, written)
