"""Arrays that share memory with NumPy and other libraries."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import dtype_code
from .._errors import InvalidTypeError
from . import _sources
from ._array import NDArray
from ._creation import array


def from_numpy(
    ndarray: npt.NDArray[Any], zero_copy: bool = True, array_cls: type[NDArray] = NDArray
) -> NDArray:
    """An array over a C-contiguous NumPy array's memory, outside the budget, or else a copy.

    Sharing makes the NumPy array read-only, since a write to it would change lazy results.
    """
    if not isinstance(ndarray, np.ndarray):
        raise InvalidTypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    dtype_code(ndarray.dtype)
    if not zero_copy:
        return array_cls(array(ndarray, dtype=ndarray.dtype)._handle)
    shared = array_cls(_sources.borrow(ndarray))
    ndarray.flags.writeable = False
    return shared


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
