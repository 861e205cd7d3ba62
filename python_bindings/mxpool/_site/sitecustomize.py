"""Every Python of a job runs this as it starts, since `mxpool run` puts it on PYTHONPATH.

It leaves `sys.path` as it would have been, and imports nothing that a script's own module could be
named after. So it loads the adapters without the package around them.
"""

import os
import sys


def _serve(package: str) -> None:
    importlib = sys.modules["_frozen_importlib"]
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    for name in ("mxpool._hooks", "mxpool._adapters"):
        spec = finder.find_spec(name, [package])
        if spec is None:  # another version of Python, which malloc alone then bounds
            return
        sys.modules[name] = importlib.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    sys.modules["mxpool._adapters"].serve_job()


def _run_the_one_that_this_hides() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_folder = os.path.dirname(__file__)
sys.path[:] = [each for each in sys.path if each != _folder]
try:
    _serve(os.path.dirname(_folder))
finally:
    _run_the_one_that_this_hides()
