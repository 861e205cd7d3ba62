import ctypes
import re
import sys
from typing import Any

from .._hooks import has_cuda, laziness_of_job
from .framework import Framework, library_path
from .imports import after_import

FRAMEWORK = Framework("PyTorch", "torch", "torch", (2, 7), 2, "version.py")
_LIBRARY = "libc10.so"
_OLDEST_LAZY = (2, 11)
_laziness = laziness_of_job()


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


def _finish(name: str) -> None:
    torch = sys.modules[name]
    FRAMEWORK.verify(lambda size: torch.empty(size, dtype=torch.uint8, device="cpu"))
    if has_cuda and torch.version.cuda and _has_driver():
        _serve_gpus(torch)
    set_laziness(_laziness)


def set_laziness(laziness: int) -> None:
    """Before or after the import."""
    global _laziness
    _laziness = laziness
    torch = sys.modules.get("torch")
    version = re.findall(r"\d+", torch.__version__)[:2] if torch else ()
    if tuple(map(int, version)) >= _OLDEST_LAZY:
        __import__("torch_gate", globals(), level=1).set_laziness(laziness)


def check() -> None:
    if not FRAMEWORK.is_preloaded(_LIBRARY):
        FRAMEWORK.require_known_version()


def install() -> None:
    """Call it before the import."""
    if not FRAMEWORK.is_preloaded(_LIBRARY):
        FRAMEWORK.preload()
        after_import("torch", _finish)
