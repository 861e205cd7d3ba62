"""Lists, numbers and NumPy arrays as the core's arrays."""

import contextlib
import math
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import DTYPES, FLOAT32, NUMPY_CODES, ROWS, code_if_known, dtype_code, is_float
from .._errors import InvalidTypeError, InvalidValueError

_FLOAT32_EXACT = 2**24
# NumPy's own temporaries lie outside the budget, so they get no more elements than this.
BLOCK = 2**16


def working_array(shape: tuple[int, ...], dtype: Any) -> npt.NDArray[Any]:
    """Like np.empty, but inside the host's budget unless it is small."""
    size = math.prod(shape)
    if size <= BLOCK:
        return np.empty(shape, dtype)
    memory = _core.working_bytes(size * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, _core.numpy_view(memory).data)


def blocks(values: npt.NDArray[Any]) -> Iterator[npt.NDArray[Any]]:
    """The elements in row-major order. A block is valid until the next."""
    if values.size <= BLOCK:
        yield values.reshape(-1)
    else:
        walk: Any = np.nditer(values, ["external_loop", "buffered"], order="C", buffersize=BLOCK)
        yield from walk


def _parsed(text: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The text itself, unless all of it spells numbers."""
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return text.astype(dtype)
    return text


def is_tensor(source: Any) -> bool:
    """Whether it is PyTorch's, which cannot be unless that has been imported."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_numbers(source: Any, parses_text: bool = False) -> npt.NDArray[Any]:
    if hasattr(source, "tocsr"):
        raise InvalidTypeError("a SciPy matrix cannot be used here; convert it with mx.nd.array")
    if is_tensor(source):
        is_bfloat16 = str(source.dtype) == "torch.bfloat16"
        source = (source.float() if is_bfloat16 else source).numpy(force=True)
    try:
        values = np.asarray(source)
    except ValueError as error:
        raise InvalidValueError(f"cannot make an array of this source: {error}") from None
    if parses_text and values.dtype.kind == "U":
        values = _parsed(values)
    if values.dtype.kind not in "biuf" and not is_float(values.dtype):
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
        sizes = (np.abs(block.astype(np.float64, copy=False)) for block in blocks(values))
        return any(np.any((x > _FLOAT32_EXACT) & (x <= 2**53) & (x % 1 == 0)) for x in sizes)


def source_dtype(values: npt.NDArray[Any]) -> int:
    """As default_dtype, but also for ids that come as float64."""
    is_ids = (
        values.dtype == np.float64 and has_large_integer(values) and holds_exactly(np.int64, values)
    )
    return dtype_code(np.int64) if is_ids else default_dtype(values)


def holds_exactly(dtype: Any, values: npt.NDArray[Any]) -> bool:
    """Whether `dtype` keeps the values, or if it is a float, at least the whole ones."""
    with np.errstate(invalid="ignore", over="ignore"):
        for block in blocks(values):
            same = block.astype(dtype).astype(block.dtype) == block
            if not np.all(same | (block % 1 != 0) if np.dtype(dtype).kind == "f" else same):
                return False
    return True


def length_for(indices: _core.Array) -> int:
    """Of an axis that has all of these indices."""
    chunks = iter(_core.Chunks(indices).next, None)
    parts = (block for _, chunk in chunks for block in blocks(chunk))
    return max((int(np.nan_to_num(part).max(initial=0)) for part in parts), default=0) + 1


def can_borrow(values: npt.NDArray[Any]) -> bool:
    return (
        code_if_known(values.dtype) is not None
        and values.flags.c_contiguous
        and values.flags.aligned
    )


def borrow(values: npt.NDArray[Any]) -> _core.Array:
    if values.dtype in NUMPY_CODES:
        return _core.borrow(values)
    return _core.borrow(values.view(f"u{values.itemsize}"), dtype_code(values.dtype))


def borrowed(values: npt.NDArray[Any], dtype: int) -> _core.Array:
    """The values without a copy if possible, and else converted to `dtype` on the way."""
    if can_borrow(values):
        return borrow(values)
    converted = working_array(values.shape, DTYPES[dtype if ROWS[dtype].npy else FLOAT32])
    with np.errstate(invalid="ignore", over="ignore"):
        np.copyto(converted, values, casting="unsafe")
    return _core.borrow(converted)


def needs_blocks(values: Any) -> bool:
    """Whether it is a NumPy array of numbers that `borrowed` would take room in the budget for."""
    return (
        isinstance(values, np.ndarray)
        and values.size > BLOCK
        and values.dtype.kind in "biuf"
        and not can_borrow(values)
    )


def fill(target: _core.Array, values: npt.NDArray[Any]) -> None:
    """Writes all of a dense array of the same shape, converting a block at a time."""
    flat, done = target.view((values.size,)), 0
    for part in _slabs(values):
        choice = (done, 1, part.size, None)
        flat.assign([choice], (part.size,), borrowed(part, target.dtype).view((part.size,)))
        done += part.size


def copied(values: npt.NDArray[Any], context: tuple[int, int], dtype: int) -> _core.Array:
    """A stored copy, which takes no room in the budget besides its own."""
    if not needs_blocks(values):
        return borrowed(values, dtype).copy_to(context, dtype)
    result = _core.empty(context, values.shape, dtype)
    fill(result, values)
    return result


def own_dtype(values: npt.NDArray[Any]) -> int:
    """Its dtype, or for one that arrays lack, the next wider."""
    if (code := code_if_known(values.dtype.newbyteorder("="))) is not None:
        return code
    if values.dtype == np.uint64:
        default_dtype(values)  # which checks the range
    return dtype_code("f8" if values.dtype.kind == "f" else "i4" if values.itemsize == 2 else "i8")


def operand(value: Any, context: tuple[int, int]) -> "_core.Array | float | None":
    """One of our arrays, a copy of NumPy's, or a number, as the core takes it. Else None."""
    if type(value) is float or (type(value) is int and -(2**63) <= value < 2**63):
        return value
    if isinstance(handle := getattr(value, "_handle", None), _core.Array):
        return handle
    if type(value) in (np.ndarray, np.memmap) and value.ndim > 0:
        values = as_numbers(value)
        return copied(values, context, own_dtype(values))
    value = value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
    if isinstance(value, numbers.Integral) and int(value).bit_length() < 64:
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else None


def _slabs(values: npt.NDArray[Any]) -> Iterator[npt.NDArray[Any]]:
    row = math.prod(values.shape[1:])
    if row > BLOCK:
        for each in values:
            yield from _slabs(each)
    else:
        for first in range(0, len(values), BLOCK // row):
            yield values[first : first + BLOCK // row]
