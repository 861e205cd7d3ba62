import sys
from functools import partial

from .._hooks import has_cuda
from .framework import Framework, error
from .imports import after_import

FRAMEWORK = Framework("CuPy", "cupy", "cupy-cuda13x", (13, 0), 14, "_version.py")


def _serve(name: str) -> None:
    from .cupy_allocator import allocate  # it imports CuPy

    sys.modules[name].cuda.set_allocator(partial(allocate, FRAMEWORK.name))


def check() -> None:
    FRAMEWORK.require_known_version()
    if not has_cuda:
        raise error("this mxpool was built without CUDA; build it again where nvcc is found")


def install() -> None:
    """It may come before or after the import."""
    if hasattr(sys.modules.get("cupy"), "cuda"):
        _serve("cupy")
    else:
        after_import("cupy", _serve)
