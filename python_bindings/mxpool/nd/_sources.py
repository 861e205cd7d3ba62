"""Lists, numbers and NumPy arrays as the core's arrays."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._checks import DTYPE_CODES, DTYPES, dtype_code
from .._errors import InvalidTypeError, InvalidValueError

_FLOAT32_EXACT = 2**24


def as_numbers(source: Any) -> npt.NDArray[Any]:
    if hasattr(source, "tocsr"):
        raise InvalidTypeError("a SciPy matrix cannot be used here; convert it with mx.nd.array")
    try:
        values = np.asarray(source)
    except ValueError as error:
        raise InvalidValueError(f"cannot make an array of this source: {error}") from None
    if values.dtype.kind not in "biuf":
        example = f", such as {values.flat[0]!r:.60}" if values.size else ""
        raise InvalidTypeError(
            f"an array holds real numbers of up to 64 bits, not {values.dtype} values{example}"
        )
    return values


def default_dtype(values: npt.NDArray[Any]) -> int:
    """float32, unless that would round one of the source's integers."""
    if values.dtype.kind in "iu" and values.itemsize > 2 and values.size > 0:
        largest = int(values.max())
        if largest >= 2**63:
            raise InvalidValueError(f"{largest} does not fit in int64; choose a dtype")
        if max(largest, -int(values.min())) > _FLOAT32_EXACT:
            return dtype_code(np.int64)
    return dtype_code(np.float32)


def has_large_integer(values: npt.NDArray[Any]) -> bool:
    """Whether some value is a whole number that could be an id, and beyond float32's exact ones."""
    if values.dtype.itemsize < 4 or values.size == 0:
        return False
    with np.errstate(invalid="ignore"):
        size = np.abs(values.astype(np.float64, copy=False))
        return bool(np.any((size > _FLOAT32_EXACT) & (size <= 2**53) & (size % 1 == 0)))


def source_dtype(values: npt.NDArray[Any]) -> int:
    """As default_dtype, but also for ids that come as float64."""
    is_ids = (
        values.dtype == np.float64 and has_large_integer(values) and holds_exactly(np.int64, values)
    )
    return dtype_code(np.int64) if is_ids else default_dtype(values)


def holds_exactly(dtype: Any, values: npt.NDArray[Any]) -> bool:
    """Whether `dtype` keeps the values, or if it is a float, at least the whole ones."""
    with np.errstate(invalid="ignore", over="ignore"):
        same = values.astype(dtype).astype(values.dtype) == values
        return bool(np.all(same | (values % 1 != 0) if np.dtype(dtype).kind == "f" else same))


def length_for(indices: npt.NDArray[Any]) -> int:
    """Of an axis that has all of these indices."""
    return max(int(np.nan_to_num(indices).max(initial=0)) + 1, 1)


def borrowed(values: npt.NDArray[Any], dtype: int) -> _core.Array:
    """The values without a copy if possible, and else converted to `dtype` on the way."""
    if values.dtype not in DTYPE_CODES or not (values.flags.c_contiguous and values.flags.aligned):
        with np.errstate(invalid="ignore", over="ignore"):
            values = values.astype(DTYPES[dtype], order="C")
    return _core.borrow(values)
