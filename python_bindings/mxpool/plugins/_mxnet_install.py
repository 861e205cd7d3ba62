"""Loading the backend ahead of libmxnet, and checking that libmxnet uses it."""

import ctypes
import importlib.util
import os
import pathlib
import re
import sys
from types import ModuleType

from .. import _core
from .._errors import MXNetError
from . import _serving
from ._imports import after_import

_GET_MXNET = "pip install mxnet==1.9.1 'numpy<1.24'"


def library_path() -> str:
    """libmxpool_mxnet.so, for LD_PRELOAD and for linkers."""
    return _serving.library_path("mxnet")


def _loaded_libmxnet() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libmxnet.so", os.RTLD_NOLOAD)
    except OSError:
        return None


def _is_serving(libmxnet: ctypes.CDLL) -> bool:
    # The one call that reaches the storage without starting MXNet's engine, whose settings a
    # script may still want to change.
    libmxnet.MXStorageEmptyCache(1, 0)
    return _core.mxnet_is_attached()


def _require_known_version() -> None:
    spec = importlib.util.find_spec("mxnet")
    libinfo = pathlib.Path(spec.origin).with_name("libinfo.py") if spec and spec.origin else None
    if libinfo is None or not libinfo.exists():
        raise MXNetError(f"MXNet is not installed in {sys.executable}: {_GET_MXNET}")
    found = re.search(r'__version__ = "((\d+)\.(\d+)\.(\d+).*)"', libinfo.read_text())
    first, last = _core.mxnet_versions
    if (
        not found
        or not first <= int(found[2]) * 10000 + int(found[3]) * 100 + int(found[4]) <= last
    ):
        raise MXNetError(
            f"this is MXNet {found[1] if found else 'of an unknown version'}, and mxpool knows "
            f"only the storage layout of 1.9: {_GET_MXNET}"
        )


def _verify(mxnet: ModuleType) -> None:
    """Raises unless libmxnet uses the backend, since a failure to bind is otherwise silent."""
    if not _is_serving(mxnet.base._LIB):
        raise MXNetError(
            "this libmxnet does not let its storage be replaced, as when it is linked "
            f"with -Bsymbolic, so no budget would hold. Use PyPI's: {_GET_MXNET}"
        )


def install(
    budget: int | float | str | None = None, spill_dir: str | os.PathLike[str] | None = None
) -> None:
    """Makes the pools libmxnet's storage. Call it before `import mxnet`, which then verifies it.

    `budget` limits the host's pool and that of each GPU that MXNet uses. With `spill_dir`, host
    requests beyond the budget are served from files in that folder, and not refused. A later call
    only changes these settings.
    """
    libmxnet = _loaded_libmxnet()
    if libmxnet is None:
        _require_known_version()
    elif not _is_serving(libmxnet):
        raise MXNetError(
            "MXNet is loaded already, with its own storage. Call install() before the first "
            "`import mxnet`, or start the script with `mxpool run script.py`"
        )
    _serving.configure(budget, spill_dir)
    if libmxnet is None:
        ctypes.CDLL(library_path(), os.RTLD_GLOBAL)
        after_import("mxnet", _verify)
