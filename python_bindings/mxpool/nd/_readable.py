"""The part of the array class that describes its values and hands them to others."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy.typing as npt

from .. import _core
from .._checks import STYPES, integer
from .._dtypes import BOOL, DTYPES, ROWS, readable, typed
from .._errors import InvalidTypeError, InvalidValueError
from ..context import _DEVICE_TYPES, Context, cpu
from . import _numpy_protocol
from ._printing import format_values

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class Readable:
    __slots__ = ("__weakref__", "_handle")

    def __init__(self, handle: _core.Array) -> None:
        if not isinstance(handle, _core.Array):
            raise InvalidTypeError("make arrays with mx.nd.array, zeros and the like")
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._handle.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements. A lazy array would take them only if it were stored."""
        return self.size * ROWS[self._handle.dtype].itemsize

    @property
    def dtype(self) -> Any:
        """The elements' type, such as np.float32."""
        return DTYPES[self._handle.dtype]

    @property
    def stype(self) -> str:
        """The storage type: "default", "row_sparse" or "csr"."""
        return STYPES[self._handle.stype]

    @property
    def context(self) -> Context:
        """The device that the array is on."""
        device_typeid, device_id = self._handle.context
        return Context(_DEVICE_TYPES[device_typeid - 1], device_id)

    @property
    def ctx(self) -> Context:
        """The same as `context`."""
        return self.context

    @property
    def is_lazy(self) -> bool:
        """Whether the array holds an expression instead of stored values.

        Which results are lazy may change between releases.
        """
        return self._handle.is_lazy

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("an array of shape () has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        size = math.prod(self.shape)
        if size > 1:
            raise InvalidValueError(f"the truth of an array of shape {self.shape} is ambiguous")
        return size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __index__(self) -> int:
        if self.shape or ROWS[self._handle.dtype].is_float or self._handle.dtype == BOOL:
            raise InvalidTypeError("only integers of shape () are an index; use int(a)")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def _tag(self) -> str:
        return f"<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __repr__(self) -> str:
        return f"\n{format_values(self._handle)}\n{self._tag()}"

    def explain(self, k: int = 10) -> str:
        """Describes the expression, the cost of reading it all, and how topk would run on it.

        It computes nothing. The text is for people, and may change between releases.
        """
        return self._handle.explain(integer("k", k))

    def wait_to_read(self) -> None:
        """Waits for the work queued on the array's device. Computes nothing that is lazy."""
        self._handle.wait()

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of all values as a NumPy array, outside the budget."""
        return typed(_core.to_numpy(self._handle), self._handle.dtype)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if math.prod(self.shape) != 1:
            raise InvalidValueError(f"an array of shape {self.shape} is not a scalar")
        return readable(self._handle).flat[0]

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.asscalar().item()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return readable(self._handle).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise InvalidValueError("NumPy gets a copy this way; np.from_dlpack shares the memory")
        return _numpy_protocol.values_of(self._handle, dtype)

    def iter_chunks(self) -> Iterator[tuple[tuple[slice, ...], npt.NDArray[Any]]]:
        """Yields (index, block): the NumPy values of self[index], covering it in row-major order.

        A block stays valid for as long as it is referenced.
        """
        return _chunks_of(_core.Chunks(self._handle), self._handle.dtype)

    def to_npy(self, path: str | os.PathLike[str]) -> None:
        """Writes a .npy file tile by tile. An existing file is replaced only by a complete one."""
        self._handle.save_npy(os.fspath(path))

    def __dlpack_device__(self) -> tuple[int, int]:
        context = self.context
        return (
            (_DLPACK_CUDA, context.device_id) if context.device_type == "gpu" else (_DLPACK_CPU, 0)
        )

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory. The values are complete on return, whatever `stream` is.

        Read-only memory and a part of a lazy array are copied, unless `copy` is false.
        """
        if self.stype != "default":
            raise BufferError("DLPack has no sparse arrays; export .data and .indices")
        device = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        moves = device != self.__dlpack_device__()
        if moves and (copy is False or device != (_DLPACK_CPU, 0)):
            raise BufferError(f"cannot export an array on {self.context} to {dl_device}")
        if stream is not None and (self.context.device_type != "gpu" or stream == 0 or stream < -1):
            raise InvalidValueError(
                f"DLPack allows no stream={stream} for an array on {self.context}"
            )
        array = self._handle.copy_to(cpu()._key, self._handle.dtype) if moves else self._handle
        versioned = max_version is not None and max_version[0] >= 1
        return _core.export(array, versioned, copy if copy is None else bool(copy), moves)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule over the values, which its receiver must not write to."""
        return self.__dlpack__()

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule through which this array can be written to.

        A read-only array first moves to memory of its own, so that it sees the writes.
        """
        _core.make_writable(self._handle)
        return self.__dlpack__()


def _chunks_of(
    chunks: _core.Chunks, dtype: int
) -> Iterator[tuple[tuple[slice, ...], npt.NDArray[Any]]]:
    return ((index, typed(block, dtype)) for index, block in iter(chunks.next, None))
