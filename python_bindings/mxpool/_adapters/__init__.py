"""What ties each framework to the pools, for `mxpool.plugins` and for the Pythons of a job.

A job's processes load this without the package around it. So of the package it may import only
from `_hooks`, and of the standard library only what the framework at hand imports too.
Each adapter has `check`, which raises if it cannot serve, and `install`, which is called after it.
"""

import os
import sys

from .._hooks import __file__ as _hooks_file
from .._hooks import add_library_folder, forgiving_imports, frameworks_of_job, start_in_job

FRAMEWORKS = ("numpy", "torch", "tensorflow", "cupy", "mxnet")
_WITHOUT_GPUS = ("numpy", "tensorflow")  # as far as their adapters go
PACKAGE_FOLDER = os.path.dirname(_hooks_file)

add_library_folder(os.path.dirname(os.__file__))
add_library_folder(PACKAGE_FOLDER)


class _LibraryFinder:
    """Finds no module, but notices folders that pip has installed to, whatever their names."""

    def __init__(self) -> None:
        self._path: list[str] = []

    def find_spec(self, *_: object) -> None:
        if sys.path == self._path:
            return
        known, self._path = self._path, list(sys.path)
        script = os.path.abspath(getattr(sys.modules.get("__main__"), "__file__", None) or "x")
        for folder in self._path:
            if folder in known or not isinstance(folder, str) or folder.endswith("-packages"):
                continue
            try:
                is_installed_to = any(name.endswith(".dist-info") for name in os.listdir(folder))
            except OSError:
                continue
            if is_installed_to and not script.startswith(os.path.join(os.path.abspath(folder), "")):
                add_library_folder(os.path.abspath(folder))


def _install(framework: str) -> None:
    adapter = __import__(framework, globals(), level=1)
    try:
        adapter.check()
    except RuntimeError:
        if framework in _WITHOUT_GPUS:
            return  # its memory comes from malloc, which the job serves
        raise
    adapter.install()


def serve_job() -> None:
    """Serves each framework that the program goes on to import."""
    if (names := frameworks_of_job()) is None:
        return
    from .imports import after_import, before_import

    for name in names.split(",") if names else FRAMEWORKS:
        (after_import if name == "numpy" else before_import)(name, _install)
    sys.meta_path.insert(0, _LibraryFinder())
    start_in_job()
    importlib = vars(sys.modules["_frozen_importlib"])
    importlib["_find_and_load"] = forgiving_imports(importlib["_find_and_load"])
