"""NumPy arrays that grow with a program's input, in the budget or else in a file."""

import math
import os
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core, _temporary
from .._errors import FileError
from ._sources import BLOCK, working_array


def parked_array(shape: tuple[int, ...], dtype: Any) -> npt.NDArray[Any]:
    """Like working_array, but in a nameless file if it would crowd the work out of the budget."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if math.prod(shape) <= BLOCK or size <= _core.host_room() // 16:
        return working_array(shape, dtype)
    with _temporary.nameless_file() as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would be a bus error
        except OSError as error:
            raise FileError(
                f"cannot park {_core.format_size(size)} in {_temporary.place()}: "
                f"{error.strerror}. Set TMPDIR, or raise the budget",
                error.errno,
            ) from None
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def parked_range(count: int, dtype: Any) -> npt.NDArray[Any]:
    values = parked_array((count,), dtype)
    for first in range(0, count, BLOCK):
        values[first : first + BLOCK] = np.arange(first, min(first + BLOCK, count))
    return values
