"""Loading the backend ahead of libmxnet, and checking that libmxnet uses it."""

import ctypes
import os
import re
import sys

from .._hooks import is_mxnet_attached, mxnet_versions
from .framework import error, folder_of, library_path, loaded
from .imports import after_import

_GET_MXNET = "pip install mxnet==1.9.1 'numpy<1.24'"


def _is_serving(libmxnet: ctypes.CDLL) -> bool:
    # The one call that reaches the storage without starting MXNet's engine, whose settings a
    # script may still want to change.
    libmxnet.MXStorageEmptyCache(1, 0)
    return is_mxnet_attached()


def _require_known_version() -> None:
    folder = folder_of("mxnet")
    if folder is None or not os.path.exists(libinfo := os.path.join(folder, "libinfo.py")):
        raise error(f"MXNet is not installed in {sys.executable}: {_GET_MXNET}")
    with open(libinfo, encoding="utf-8") as file:
        found = re.search(r'__version__ = "((\d+)\.(\d+)\.(\d+).*)"', file.read())
    first, last = mxnet_versions
    if (
        not found
        or not first <= int(found[2]) * 10000 + int(found[3]) * 100 + int(found[4]) <= last
    ):
        raise error(
            f"this is MXNet {found[1] if found else 'of an unknown version'}, and mxpool knows "
            f"only the storage layout of 1.9: {_GET_MXNET}"
        )


def _verify(name: str) -> None:
    """Raises unless libmxnet uses the backend, since a failure to bind is otherwise silent."""
    if not _is_serving(sys.modules[name].base._LIB):
        raise error(
            "this libmxnet does not let its storage be replaced, as when it is linked "
            f"with -Bsymbolic, so no budget would hold. Use PyPI's: {_GET_MXNET}"
        )


def check() -> None:
    if (libmxnet := loaded("libmxnet.so")) is None:
        _require_known_version()
    elif not _is_serving(libmxnet):
        raise error(
            "MXNet is loaded already, with its own storage. Call install() before the first "
            "`import mxnet`, or start the script with `mxpool run script.py`"
        )


def install() -> None:
    """Call it before the import."""
    if loaded("libmxnet.so") is None:
        ctypes.CDLL(library_path("mxnet"), os.RTLD_GLOBAL)
        after_import("mxnet", _verify)
