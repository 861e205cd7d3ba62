"""Arrays in the safetensors format."""

import json
import os
from collections.abc import Callable

from .. import _core
from .._checks import import_extra
from .._dtypes import ROWS
from .._errors import InvalidValueError
from ._array import NDArray
from ._numpy_files import WIDENED_CODES

# MXNet's number for each dtype, by the format's name for it, such as F32.
_CODES = {row.safetensors: code for code, row in ROWS.items()} | {
    f"{each.kind.upper()}{8 * each.itemsize}": code for each, code in WIDENED_CODES.items()
}
_MOST_HEADER_BYTES = 8 << 20


def is_one(path: str) -> bool:
    """It starts with the length of its header, and then that header's JSON."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def load(
    path: str, mmap: bool, wants: Callable[[str], bool], keeps_dtype: bool
) -> dict[str, NDArray]:
    library, file = import_extra("safetensors", "safetensors"), _core.MappedFile(path)
    with open(path, "rb") as stream:
        if (length := int.from_bytes(stream.read(8), "little")) > _MOST_HEADER_BYTES:
            raise InvalidValueError(
                f"cannot load '{path}': its header is longer than the limit of "
                f"{_MOST_HEADER_BYTES} bytes"
            )
        try:
            # The library checks the header. It would copy the values, and hides where they lie.
            with library.safe_open(path, "numpy") as opened:
                names, header = opened.keys(), json.loads(stream.read(length))
        except (library.SafetensorError, ValueError) as error:
            raise InvalidValueError(
                f"cannot load '{path}': it is truncated or damaged ({error})"
            ) from None
    arrays = {}
    for name in filter(wants, sorted(names)):
        match header[name]:
            case {"dtype": str(dtype), "shape": shape, "data_offsets": [start, _]} if (
                dtype in _CODES
            ):
                arrays[name] = NDArray(
                    file.array(8 + length + start, shape, _CODES[dtype], mmap, keeps_dtype)
                )
            case form:
                held = form["dtype"] if isinstance(form, dict) else "its"
                raise InvalidValueError(
                    f"cannot load '{path}': '{name}' holds {held} values, which are not supported"
                )
    return arrays
