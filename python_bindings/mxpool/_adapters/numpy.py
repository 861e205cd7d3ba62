import ctypes
import functools
import math
import sys
from typing import Any

from .._hooks import __file__ as _hooks_file
from .._hooks import serve_numpy
from .framework import Framework

FRAMEWORK = Framework("NumPy", "numpy", "numpy", (1, 23), 2, "version.py")
check = FRAMEWORK.require_known_version

_HOST = -1
_SHARE_OF_BUDGET = 8
# The larger operand, since an operator copies the one that is still NumPy's.
_ADVICE = (
    "If this is a matrix product, wrap its larger operand to keep it lazy: "
    "`import mxpool as mx`, then `q @ mx.nd.from_numpy(x).T`."
)


def _advice_for(error: Any) -> str:
    """NumPy has no hook by which a product could stay lazy without a change to the script."""
    shape, dtype = error.shape, error.dtype
    if dtype.char not in "efd" or len(shape) < 2:
        return ""
    get_budget = ctypes.CDLL(_hooks_file).mxpool_get_budget
    get_budget.restype = ctypes.c_size_t
    is_large = math.prod(shape) * dtype.itemsize * _SHARE_OF_BUDGET > get_budget(_HOST)
    return _ADVICE if is_large else ""


@functools.cache
def install() -> None:
    """Call it after the import."""
    numpy = sys.modules["numpy"]
    core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
    serve_numpy(sys.modules[f"{core}._multiarray_umath"]._ARRAY_API)
    FRAMEWORK.explain_in(sys.modules[f"{core}._exceptions"]._ArrayMemoryError, _advice_for)
    FRAMEWORK.verify(lambda size: numpy.empty(size, numpy.uint8))
