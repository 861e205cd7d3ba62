"""The GPUs' pools as the storage of CuPy's arrays. See docs/frameworks.md."""

import sys
from typing import Any

from .. import _core
from .._errors import MXNetError, OutOfMemoryError
from ._imports import after_import
from ._serving import Budget, Folder, Framework, Stats, configure

__all__ = ["Stats", "install", "stats"]

_CUPY = Framework("CuPy", "cupy", ("cupy-cuda13x", "cupy-cuda12x", "cupy"), (13, 0), 14)


def _serve(cupy: Any) -> None:
    class Refusal(cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
        def __str__(self) -> str:
            return str(self.__cause__)

    def allocate(size: int) -> Any:
        gpu, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
        try:
            block = _core.GpuBlock(_CUPY.name, gpu, size, stream.ptr)
        except OutOfMemoryError as error:
            raise Refusal(size, error.in_use, error.budget) from error
        # A list releases its last item first, so the stream is still alive when the block is freed.
        memory = cupy.cuda.UnownedMemory(block.address, size, [stream, block], gpu)
        return cupy.cuda.MemoryPointer(memory, 0)

    def is_pooled(size: int) -> bool:
        before = stats().num_allocs
        cupy.empty(size, cupy.uint8)
        return stats().num_allocs > before

    cupy.cuda.set_allocator(allocate)
    if cupy.cuda.is_available():
        _CUPY.verify(is_pooled)


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Takes CuPy's later arrays from the GPUs' pools. It may come before or after the import.

    `budget` limits the host's pool and that of each GPU, and is shared by all frameworks in the
    process. `spill_dir` serves only the host's requests. A later call only changes these settings.
    """
    _CUPY.require_known_version()
    if not _core.has_cuda:
        raise MXNetError("this mxpool was built without CUDA; build it again where nvcc is found")
    configure(budget, spill_dir)
    if hasattr(sys.modules.get("cupy"), "cuda"):
        _serve(sys.modules["cupy"])
    else:
        after_import("cupy", _serve)


def stats() -> Stats:
    """CuPy's share of the pools."""
    return _CUPY.stats()
