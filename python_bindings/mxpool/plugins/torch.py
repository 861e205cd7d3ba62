"""The pools as the storage of PyTorch's tensors, and a loss for it. See docs/frameworks.md."""

import ctypes
from typing import Any

from .. import _core
from ._imports import after_import
from ._serving import Budget, Folder, Framework, Stats, configure, library_path

__all__ = ["Stats", "install", "linear_cross_entropy", "stats"]

_TORCH = Framework("PyTorch", "torch", ("torch",), (2, 7), 2)


def _serve_gpus(torch: Any) -> None:
    path = library_path("torch")
    library = ctypes.CDLL(path)
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        path, "mxpool_torch_allocate", "mxpool_torch_free"
    )
    record_stream, empty_cache = (
        ctypes.cast(function, ctypes.c_void_p).value
        for function in (library.mxpool_torch_record_stream, library.mxpool_torch_empty_cache)
    )
    allocator.allocator().set_record_stream_fn(record_stream)
    allocator.allocator().set_reset_fn(empty_cache)
    torch.cuda.memory.change_current_allocator(allocator)


def _has_driver() -> bool:
    """Counting GPUs may start the driver, which fixes CUDA_VISIBLE_DEVICES and breaks forks."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _finish(torch: Any) -> None:
    def is_pooled(size: int) -> bool:
        tensor = torch.empty(size, dtype=torch.uint8, device="cpu")
        return _core.is_client_block(tensor.data_ptr())

    _TORCH.verify(is_pooled)
    if _core.has_cuda and torch.version.cuda and _has_driver():
        _serve_gpus(torch)


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Makes the pools PyTorch's storage. Call it before `import torch`, which then verifies it.

    `budget` limits the host's pool and that of each GPU, and is shared by all frameworks in the
    process. With `spill_dir`, host requests beyond it are served from files in that folder, and
    not refused. A later call only changes these settings.
    """
    if _TORCH.preload("libc10.so"):
        after_import("torch", _finish)
    configure(budget, spill_dir)


def stats() -> Stats:
    """PyTorch's share of the pools."""
    return _TORCH.stats()


def linear_cross_entropy(
    input: Any,
    weight: Any,
    target: Any,
    bias: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    """`cross_entropy(linear(input, weight, bias), target)`, without holding the scores.

    The classes are along the last axis. It needs no `install`. See docs/training.md.
    """
    from ._torch_loss import loss  # it imports PyTorch

    return loss(input, weight, target, bias, ignore_index, reduction)
