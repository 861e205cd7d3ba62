"""Arguments of a search, as arrays that copy nothing."""

from typing import Any

import numpy as np

from .. import _core, nd
from .._checks import integer
from .._dtypes import dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context, cpu
from ..nd import NDArray, _csr, _foreign, _sources


def cast(array: NDArray, dtype: Any) -> NDArray:
    return NDArray(_core.lazy_cast(array._handle, dtype_code(dtype)))


def _array(source: Any) -> NDArray:
    if isinstance(source, NDArray):
        return source
    if hasattr(source, "topk") and not hasattr(source, "shape"):
        raise InvalidTypeError("this takes an array, not an Index; give the index's table")
    if _csr.is_scipy(source):
        return nd.array(source, cpu())
    if (found := _foreign.float_matrix(source) or _foreign.beyond_numpy(source)) is None:
        found = _sources.borrowed(_sources.as_numbers(source), dtype_code(np.float32))
    return NDArray(found)


def matrix(what: str, source: Any, depth: int | None = None) -> NDArray:
    """float64, or else float32. Where the depth is known, one vector counts as one row."""
    array = _array(source)
    if array.ndim == 1 and depth is not None:
        array = array.reshape(1, len(array))
    if array.ndim != 2 or array.shape[1] == 0:
        raise InvalidValueError(f"{what} must have a vector in each row, not shape {array.shape}")
    if depth not in (None, array.shape[1]):
        raise InvalidValueError(f"{what} have {array.shape[1]} values each, but items have {depth}")
    return cast(array, np.float64 if array.dtype == np.float64 else np.float32)


def bias_of(source: Any, count: int, ctx: Context) -> NDArray | None:
    if source is None:
        return None
    array = _array(source)
    if array.shape == ():
        array = array.reshape(1).broadcast_to((count,))
    if array.shape not in ((count,), (count, 1)):
        raise InvalidValueError(f"bias must have shape ({count},), not {array.shape}")
    return cast(NDArray(array._handle.view((count,))), np.float32).as_in_context(ctx)


def count_of(k: Any) -> int:
    if (whole := integer("k", k)) < 1:
        raise InvalidValueError(f"k is {whole}, but must be at least 1")
    return whole
