"""An array for Dask, whose blocks are computed where they are asked for."""

import uuid
from typing import Any

import numpy as np
import numpy.typing as npt

from .._checks import import_extra


class _Blocks:
    """Indexes as NumPy does, and gives NumPy's arrays."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, np.dtype(array.dtype)

    def __getitem__(self, key: Any) -> npt.NDArray[Any]:
        shape = np.broadcast_to(False, self.shape)[key].shape
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return np.reshape(self._array[key].asnumpy(), shape)


def to_dask(array: Any, chunks: Any) -> Any:
    blocks = _Blocks(array)
    return import_extra("dask.array", "dask").from_array(
        blocks,
        chunks,
        name=f"mxpool-{uuid.uuid4().hex}",
        asarray=False,
        fancy=False,
        meta=np.empty((0,) * blocks.ndim, blocks.dtype),
    )
