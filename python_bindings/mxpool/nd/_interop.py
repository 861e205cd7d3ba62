"""Arrays that share memory with NumPy and other libraries."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._checks import dtype_code
from .._errors import InvalidTypeError
from ._array import NDArray
from ._creation import array


def from_numpy(
    ndarray: npt.NDArray[Any], zero_copy: bool = True, array_cls: type[NDArray] = NDArray
) -> NDArray:
    """An array over a C-contiguous NumPy array's memory, outside the budget, or else a copy."""
    if not isinstance(ndarray, np.ndarray):
        raise InvalidTypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    dtype_code(ndarray.dtype)
    return array_cls(
        _core.borrow(ndarray) if zero_copy else array(ndarray, dtype=ndarray.dtype)._handle
    )


def from_dlpack(dlpack: Any) -> NDArray:
    """An array over the memory of a DLPack capsule, or of an object that has `__dlpack__`."""
    if dlpack is None:
        raise InvalidTypeError("from_dlpack takes a DLPack tensor or capsule, not None")
    return NDArray(_core.borrow(dlpack))


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule over the values, which its receiver must not write to."""
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    """A DLPack capsule through which the array can be written to."""
    return data.to_dlpack_for_write()
