"""The allocator that CuPy is given. Nothing here starts CUDA before CuPy asks for memory."""

from typing import Any

import cupy

from .._hooks import allocate_on_gpu


class Refusal(cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """CuPy's error, with the pool's explanation. It can be sent to another process."""

    def __init__(self, size: int, explanation: str, in_use: int, budget: int) -> None:
        super().__init__(size, in_use, budget)
        self.args, self._facts = (explanation,), (size, explanation, in_use, budget)

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, self._facts


def allocate(name: str, size: int) -> Any:
    gpu, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    try:
        address, block = allocate_on_gpu(name, gpu, size, stream.ptr)
    except MemoryError as error:
        raise Refusal(size, *error.args) from None
    # A list releases its last item first, so the stream is still alive when the block is freed.
    memory = cupy.cuda.UnownedMemory(address, size, [stream, block], gpu)
    return cupy.cuda.MemoryPointer(memory, 0)
