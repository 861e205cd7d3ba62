"""The host's pool as the storage of TensorFlow's tensors. See docs/frameworks.md."""

import ctypes
import os
from typing import Any

from .. import _core
from ._imports import after_import
from ._serving import Budget, Folder, Framework, Stats, configure, library_path

__all__ = ["Stats", "install", "stats"]

_TENSORFLOW = Framework(
    "TensorFlow", "tensorflow", ("tensorflow-cpu", "tensorflow", "tf-nightly"), (2, 21), 2
)
_LIBRARY = "libtensorflow_framework.so.2"
_UINT8 = 4
_IGNORE_REFUSAL = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)


def _is_pooled(size: int) -> bool:
    """Tests through the C API, since an eager tensor would freeze thread and device settings."""
    library, pointer = ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD), ctypes.c_void_p
    library.TF_AllocateTensor.restype = library.TF_TensorData.restype = pointer
    dims = ctypes.byref(ctypes.c_int64(size))
    tensor = pointer(library.TF_AllocateTensor(_UINT8, dims, 1, ctypes.c_size_t(size)))
    if not tensor:
        return False
    try:
        return _core.is_client_block(library.TF_TensorData(tensor) or 0)
    finally:
        library.TF_DeleteTensor(tensor)


def _finish(tensorflow: Any) -> None:
    class ResourceExhaustedError(tensorflow.errors.ResourceExhaustedError):  # type: ignore[misc]
        def __init__(self, *_: Any) -> None:
            super().__init__(None, None, "OOM when making a constant or a copy of a tensor")

    raise_with = ctypes.CDLL(library_path("tensorflow")).mxpool_tensorflow_raise_with
    # A small budget may refuse the test's tensors, which calls for no error and no warning.
    raise_with(_IGNORE_REFUSAL)
    try:
        _TENSORFLOW.verify(_is_pooled)
    finally:
        raise_with(ctypes.c_void_p(_core.hook_that_raises(ResourceExhaustedError)))
    _TENSORFLOW.explain_in(tensorflow.errors.ResourceExhaustedError)


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Makes the host's pool TensorFlow's storage. Call it before the import, which verifies it.

    `budget` is shared by all frameworks in the process. With `spill_dir`, requests beyond it are
    served from files in that folder, and not refused. A later call only changes these settings.
    """
    if _TENSORFLOW.preload(_LIBRARY):
        # oneDNN and the BFC allocator would each keep a cache above the pool, with holes of its
        # own. Neither setting changes a result.
        os.environ["TF_ONEDNN_USE_SYSTEM_ALLOCATOR"] = "true"
        os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "false"
        after_import("tensorflow", _finish)
    configure(budget, spill_dir)


def stats() -> Stats:
    """TensorFlow's share of the host's pool."""
    return _TENSORFLOW.stats()
