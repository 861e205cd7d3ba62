"""The helpers of MXNet's test_utils that its example scripts use."""

import os
import tempfile
import zipfile
from typing import Any

import numpy as np

from . import _core
from ._errors import FileError
from ._transaction import save_together
from .context import Context, current_context, num_gpus

__all__ = [
    "almost_equal",
    "assert_almost_equal",
    "default_context",
    "download",
    "get_zip_data",
    "list_gpus",
    "same",
]

_SECONDS_OF_SILENCE = 60
_BYTES_AT_ONCE = 1 << 20
# Relative and absolute, as in MXNet. Integers have none.
_TOLERANCES = {np.float16: (1e-2, 1e-1), np.float32: (1e-4, 1e-3), np.float64: (1e-5, 1e-20)}


def default_context() -> Context:
    """The same as `current_context`."""
    return current_context()


def list_gpus() -> range:
    """The numbers of the GPUs."""
    return range(num_gpus())


def _compared(a: Any, b: Any, rtol: float | None, atol: float | None) -> tuple[Any, ...]:
    a, b = np.asarray(a), np.asarray(b)
    usual = np.max([_TOLERANCES.get(each.dtype.type, (0, 0)) for each in (a, b)], axis=0)
    return a, b, usual[0] if rtol is None else rtol, usual[1] if atol is None else atol


def same(a: Any, b: Any) -> bool:
    """Whether two arrays have the same shape and values."""
    return np.array_equal(a, b)


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether |a - b| is at most atol + rtol * |b| everywhere. The defaults go by the dtypes."""
    if not use_broadcast and np.shape(a) != np.shape(b):
        raise AssertionError(f"the shapes {np.shape(a)} and {np.shape(b)} differ")
    a, b, rtol, atol = _compared(a, b, rtol, atol)
    return np.allclose(a, b, rtol or 0, atol or 0, equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Raises an AssertionError with NumPy's account of the differences, unless `almost_equal`."""
    if not almost_equal(a, b, rtol, atol, equal_nan, use_broadcast):
        a, b, rtol, atol = _compared(a, b, rtol, atol)
        a, b = np.broadcast_arrays(a, b)
        np.testing.assert_allclose(a, b, rtol, atol, equal_nan, " and ".join(names))


def download(
    url: str,
    fname: str | None = None,
    dirname: str | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """Fetches a file unless it is there, and returns its path. It appears only when complete."""
    import http.client
    import urllib.request

    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    if os.path.exists(path) and not overwrite:
        return path
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)

    def fetch() -> _core.AtomicFile:
        file = _core.AtomicFile(path)
        with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
            while chunk := response.read(_BYTES_AT_ONCE):
                file.write(chunk)
            if missing := getattr(response, "length", None):
                raise ConnectionError(f"the server stopped {missing} bytes short")
        return file

    while True:
        try:
            save_together(fetch)
        except (OSError, http.client.HTTPException) as error:
            if (retries := retries - 1) < 0:
                raise FileError(f"cannot download {url}: {error}") from None
        else:
            return path


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Fetches a zip file into a folder unless it is there, and unpacks what the folder lacks."""
    with zipfile.ZipFile(download(url, data_origin_name, data_dir)) as archive:
        for name in archive.namelist():
            if not os.path.exists(os.path.join(data_dir, name)):
                # Half a file would pass for the whole at the next call.
                with tempfile.TemporaryDirectory(dir=data_dir) as folder:
                    whole = archive.extract(name, folder)
                    target = os.path.join(data_dir, os.path.relpath(whole, folder))
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    os.replace(whole, target)
