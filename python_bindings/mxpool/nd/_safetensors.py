"""Arrays in the safetensors format."""

import json
from collections.abc import Callable

from .. import _core
from .._archives import ShortReads, loading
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


def is_one(start: bytes) -> bool:
    """It starts with the length of its header, and then that header's JSON."""
    return start[4:9] == b"\0\0\0\0{"


def load(
    path: str, mmap: bool, wants: Callable[[str], bool], keeps_dtype: bool
) -> dict[str, NDArray]:
    library, file = import_extra("safetensors", "safetensors"), _core.MappedFile(path)
    with loading(path, (library.SafetensorError, ValueError)), open(path, "rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        text = ShortReads(stream, _MOST_HEADER_BYTES, "its header").read(length)
        # The library checks the header. It would copy the values, and hides where they lie.
        with library.safe_open(path, "numpy") as opened:
            names, header = opened.keys(), json.loads(text)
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
