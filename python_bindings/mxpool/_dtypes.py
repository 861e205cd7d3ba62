"""The core's dtypes, which pass to and from it as numbers."""

import importlib
import importlib.util
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _core
from ._errors import InvalidTypeError, UnsupportedError


class Row(NamedTuple):
    code: int
    name: str
    itemsize: int
    is_float: bool
    npy: str  # empty if NumPy lacks the dtype
    safetensors: str


ROWS = {row[0]: Row(*row) for row in _core.dtypes}
_CODES_BY_NAME = {row.name: code for code, row in ROWS.items()}
NUMPY_CODES = {np.dtype(row.npy): code for code, row in ROWS.items() if row.npy}
BOOL, INT64, FLOAT32 = (_CODES_BY_NAME[name] for name in ("bool", "int64", "float32"))


class _Types(dict[int, Any]):
    """A dtype that NumPy lacks is ml_dtypes' type, or without that package, its name."""

    def __missing__(self, code: int) -> Any:
        name = ROWS[code].name
        if importlib.util.find_spec("ml_dtypes") is None:
            return name
        return self.setdefault(code, getattr(importlib.import_module("ml_dtypes"), name))


DTYPES = _Types({code: dtype.type for dtype, code in NUMPY_CODES.items()})


def code_if_known(dtype: Any) -> int | None:
    if isinstance(dtype, str) and dtype in _CODES_BY_NAME:
        return _CODES_BY_NAME[dtype]
    try:
        own = np.dtype(dtype)
    except (TypeError, ValueError):
        return None
    return NUMPY_CODES.get(own) if own.kind != "V" else _CODES_BY_NAME.get(own.name)


def dtype_code(dtype: Any) -> int:
    """None means float32, as in MXNet."""
    if (code := FLOAT32 if dtype is None else code_if_known(dtype)) is None:
        name, names = getattr(dtype, "__name__", dtype), ", ".join(_CODES_BY_NAME)
        raise InvalidTypeError(f"dtype {name} is not supported; use one of {names}")
    return code


def is_float(dtype: Any) -> bool:
    return (code := code_if_known(dtype)) is not None and ROWS[code].is_float


def is_narrow_float(dtype: Any) -> bool:
    return is_float(dtype) and ROWS[dtype_code(dtype)].itemsize < 4


def typed(values: npt.NDArray[Any], code: int) -> npt.NDArray[Any]:
    """The core gives the bits of a dtype that NumPy lacks as unsigned integers."""
    if ROWS[code].npy:
        return values
    if isinstance(dtype := DTYPES[code], str):
        raise UnsupportedError(
            f"NumPy needs a package for {dtype}: pip install ml_dtypes, or use astype('float32')"
        )
    return np.asarray(values.view(dtype))


def readable(array: _core.Array) -> npt.NDArray[Any]:
    """A copy for NumPy that needs no other package, and so may be wider."""
    return _core.to_numpy(array if ROWS[array.dtype].npy else _core.lazy_cast(array, FLOAT32))
