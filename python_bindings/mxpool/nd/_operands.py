"""NumPy arrays as the operands of nd functions. They are copied at the call."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .._checks import DTYPE_CODES, DTYPES, dtype_code
from .._errors import InvalidTypeError
from ..context import _key_of
from . import _masks, _sources
from ._classes import is_array, wrap

if TYPE_CHECKING:
    from ._array import NDArray

Operand: TypeAlias = "NDArray | npt.NDArray[Any]"

# The inputs that choose values, and so need not have the dtype of the others.
_CHOOSERS = {"condition", "ids", "index", "indices", "length", "sequence_length"}


def _chooses(function: str, key: str, array: Any) -> bool:
    if function.endswith("_like") and key in ("rhs", "shape_like"):
        return True
    return key in _CHOOSERS or (key == "label" and np.dtype(array.dtype).kind != "f")


def _own_dtype(values: npt.NDArray[Any]) -> int:
    """Floats keep their precision, and integers are converted as in nd.array."""
    if values.dtype.kind == "f":
        return dtype_code(values.dtype.newbyteorder("="))
    return _sources.default_dtype(values)


def _shared_dtype(arrays: Sequence[Any]) -> int | None:
    """That of the first mxpool array, or else the one that suits all of NumPy's."""
    if ours := [each._handle.dtype for each in arrays if is_array(each)]:
        return ours[0]
    dtypes = [DTYPES[_own_dtype(each)] for each in arrays]
    return dtype_code(np.result_type(*dtypes)) if dtypes else None


def _holds(dtype: np.dtype[Any], values: npt.NDArray[Any]) -> bool:
    """A round trip alone would pass uint8 200 as int8 -56."""
    ends = np.array([values.min(initial=0), values.max(initial=0)])
    return _sources.holds_exactly(dtype, values) and ends.astype(dtype).tolist() == ends.tolist()


def _dtype_for(what: str, values: npt.NDArray[Any], shared: int | None) -> int:
    if shared is None:
        native = values.dtype.newbyteorder("=")
        return DTYPE_CODES[native] if native in DTYPE_CODES else _own_dtype(values)
    dtype = np.dtype(DTYPES[shared])
    if dtype == np.float16 and not np.can_cast(values.dtype, dtype):
        return dtype_code(np.float32)  # products take float32 data with float16 weights
    if dtype.kind != "f" and not _holds(dtype, values):
        raise InvalidTypeError(
            f"{what} has {values.dtype} values that the other operand's dtype, {dtype}, cannot "
            "hold; convert one of them with astype"
        )
    return shared


def operands(function: str, given: Mapping[str, Any]) -> list["NDArray"]:
    """The inputs of `function`, by name, as mxpool arrays on the context of the first such one."""
    if all(map(is_array, given.values())):
        return list(given.values())
    arrays: dict[str, Any] = {}
    for key, each in given.items():
        if not is_array(each) and not isinstance(each, np.ndarray):
            is_several = isinstance(each, list | tuple) and any(map(is_array, each))
            raise InvalidTypeError(
                f"{function}: {key} must be an NDArray or a NumPy array, "
                f"not {type(each).__name__}; "
                + ("pass the arrays one by one, as in *arrays" if is_several else "use mx.nd.array")
            )
        arrays[key] = each if is_array(each) else _sources.as_numbers(each)
    context = next(
        (each._handle.context for each in arrays.values() if is_array(each)), _key_of(None)
    )
    choosers = {key for key, each in arrays.items() if _chooses(function, key, each)}
    shared = _shared_dtype([each for key, each in arrays.items() if key not in choosers])
    for key, values in arrays.items():
        if not is_array(values):
            what = f"{function}: {key}"
            code = _dtype_for(what, values, None if key in choosers else shared)
            arrays[key] = copy = wrap(_sources.copied(values, context, code))
            if _masks.is_numpy_mask(values):
                copy._mask = _masks.Mark()
    return list(arrays.values())


def operand(function: str, given: Any, key: str = "data") -> "NDArray":
    return given if is_array(given) else operands(function, {key: given})[0]
