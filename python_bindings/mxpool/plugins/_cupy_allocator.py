"""The allocator that CuPy is given. Nothing here starts CUDA before CuPy asks for memory."""

from typing import Any

import cupy

from .. import _core
from .._errors import OutOfMemoryError


class Refusal(cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """CuPy's error, with the pool's explanation. It can be sent to another process."""

    def __init__(self, size: int, in_use: int, budget: int, explanation: str) -> None:
        super().__init__(size, in_use, budget)
        self.args, self._facts = (explanation,), (size, in_use, budget, explanation)

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, self._facts


def allocate(client: str, size: int) -> Any:
    gpu, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    try:
        block = _core.GpuBlock(client, gpu, size, stream.ptr)
    except OutOfMemoryError as error:
        raise Refusal(size, error.in_use, error.budget, str(error)) from None
    # A list releases its last item first, so the stream is still alive when the block is freed.
    memory = cupy.cuda.UnownedMemory(block.address, size, [stream, block], gpu)
    return cupy.cuda.MemoryPointer(memory, 0)
