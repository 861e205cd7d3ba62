"""Arrays and their operators."""

from . import contrib, sparse
from ._array import NDArray
from ._creation import arange, array, empty, full, ones, zeros
from ._interop import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write
from ._operators import Cast, Embedding, Reshape, cast, cast_storage, reshape, take, waitall

__all__ = [
    "Cast",
    "Embedding",
    "NDArray",
    "Reshape",
    "arange",
    "array",
    "cast",
    "cast_storage",
    "contrib",
    "empty",
    "from_dlpack",
    "from_numpy",
    "full",
    "ones",
    "reshape",
    "sparse",
    "take",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
    "zeros",
]
