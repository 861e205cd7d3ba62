import ctypes
import mmap
import os
import re
import sys
from typing import Any

from .._hooks import frameworks_of_job, hook_that_raises
from .framework import Framework, error, folder_of, library_path
from .imports import after_import

FRAMEWORK = Framework(
    "TensorFlow",
    "tensorflow",
    "tensorflow-cpu",
    (2, 21),
    2,
    "tools/pip_package/setup.py",
    r"""\b_VERSION = ['"](\d[^'"]*)""",
)
_LIBRARY = "libtensorflow_framework.so.2"
_UINT8 = 4
_SERVED_FREES = {b"Free", b"AlignedFree", b"AlignedSizedFree", b"AlignedDelete"}


def _allocate(size: int) -> None:
    """Through the C API, since an eager tensor would freeze thread and device settings."""
    library, pointer = ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD), ctypes.c_void_p
    library.TF_AllocateTensor.restype = pointer
    dims = ctypes.byref(ctypes.c_int64(size))
    if tensor := library.TF_AllocateTensor(_UINT8, dims, 1, ctypes.c_size_t(size)):
        library.TF_DeleteTensor(pointer(tensor))


def _finish(name: str) -> None:
    exhausted = sys.modules[name].errors.ResourceExhaustedError

    class ResourceExhaustedError(exhausted):  # type: ignore[misc,valid-type]
        def __init__(self, *_: Any) -> None:
            super().__init__(None, None, "OOM when making a constant or a copy of a tensor")

    FRAMEWORK.verify(_allocate)
    hook = ctypes.c_void_p(hook_that_raises(ResourceExhaustedError))
    ctypes.CDLL(library_path("tensorflow")).mxpool_tensorflow_raise_with(hook)
    FRAMEWORK.explain_in(exhausted)


def _require_known_frees() -> None:
    """A function that the adapter does not replace would hand the pool's blocks to `free`."""
    with (
        open(os.path.join(str(folder_of("tensorflow")), _LIBRARY), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        # The names of its dynamic symbols lie near the start.
        symbols = re.compile(rb"\0_ZN3tsl4port(\d+)(\w+?)EPv").findall(library, 0, 32 << 20)
    names = {name[: int(length)] for length, name in symbols}
    for name in names - _SERVED_FREES:
        if re.search(rb"Free|Delete|Realloc", name) and name not in (b"NUMAFree", b"Realloc"):
            raise error(
                f"TensorFlow {FRAMEWORK.version()} frees by {name.decode()}, which install() does "
                "not serve. Start the script with `mxpool run script.py`"
            )


def check() -> None:
    if not FRAMEWORK.is_preloaded(_LIBRARY):
        FRAMEWORK.require_known_version()
        if frameworks_of_job() is None:  # in a job, `free` takes the pool's blocks too
            _require_known_frees()


def install() -> None:
    """Call it before the import."""
    if FRAMEWORK.is_preloaded(_LIBRARY):
        return
    FRAMEWORK.preload()
    # oneDNN and the BFC allocator would each keep a cache above the pool, with holes of its own.
    # Neither setting changes a result.
    os.environ["TF_ONEDNN_USE_SYSTEM_ALLOCATOR"] = "true"
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "false"
    after_import("tensorflow", _finish)
