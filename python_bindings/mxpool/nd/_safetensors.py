"""Arrays in the safetensors format."""

import math
import os

from .. import _core
from .._checks import import_extra
from .._errors import InvalidValueError
from ._array import NDArray
from ._numpy_files import CODES

# By the format's name for a dtype, such as F32: MXNet's number for it, and its size.
_DTYPES = {"BF16": (12, 2)} | {
    "BOOL" if each.kind == "b" else f"{each.kind.upper()}{8 * each.itemsize}": (code, each.itemsize)
    for each, code in CODES.items()
}


def is_one(path: str) -> bool:
    """It starts with the length of its header, and then that header's JSON."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def load(path: str, mmap: bool) -> dict[str, NDArray]:
    library, file = import_extra("safetensors", "safetensors"), _core.MappedFile(path)
    try:
        with library.safe_open(path, "numpy") as opened:
            slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
            forms = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
    except library.SafetensorError as error:
        raise InvalidValueError(
            f"cannot load '{path}': it is truncated or damaged ({error})"
        ) from None
    # The library would copy the values. It has checked that they lie end to end, and fill the file.
    arrays, offset = {}, os.path.getsize(path)
    for name, (dtype, shape) in reversed(forms.items()):
        if dtype not in _DTYPES:
            raise InvalidValueError(
                f"cannot load '{path}': '{name}' holds {dtype} values, which are not supported"
            )
        code, size = _DTYPES[dtype]
        offset -= math.prod(shape) * size
        arrays[name] = NDArray(file.array(offset, shape, code, mmap))
    return dict(sorted(arrays.items()))
