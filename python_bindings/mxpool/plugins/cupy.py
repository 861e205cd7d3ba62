"""The GPUs' pools as the storage of CuPy's arrays. See docs/frameworks.md."""

import functools
import sys
from typing import Any

from .. import _core
from .._errors import MXNetError
from ._imports import after_import
from ._serving import Budget, Folder, Framework, Stats, configure

__all__ = ["Stats", "install", "stats"]

_CUPY = Framework("CuPy", "cupy", ("cupy-cuda13x", "cupy-cuda12x", "cupy"), (13, 0), 14)


def _serve(cupy: Any) -> None:
    from ._cupy_allocator import allocate  # it imports CuPy

    cupy.cuda.set_allocator(functools.partial(allocate, _CUPY.name))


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
