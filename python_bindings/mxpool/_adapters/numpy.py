import functools
import sys

from .._hooks import serve_numpy
from .framework import Framework

FRAMEWORK = Framework("NumPy", "numpy", "numpy", (1, 23), 2, "version.py")
check = FRAMEWORK.require_known_version


@functools.cache
def install() -> None:
    """Call it after the import."""
    numpy = sys.modules["numpy"]
    core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
    serve_numpy(sys.modules[f"{core}._multiarray_umath"]._ARRAY_API)
    FRAMEWORK.explain_in(sys.modules[f"{core}._exceptions"]._ArrayMemoryError)
    FRAMEWORK.verify(lambda size: numpy.empty(size, numpy.uint8))
