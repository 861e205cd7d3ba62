"""The pool as the storage of NumPy's arrays. See docs/jobs.md."""

from .._adapters import numpy as _adapter
from ._serving import Budget, Folder, Stats, install_with, stats_of

__all__ = ["Stats", "install", "stats"]


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Takes NumPy's later arrays, on every thread, from the host's pool.

    `budget` is shared by all frameworks in the process. With `spill_dir`, what does not fit is
    served from files in that folder, and not refused. A later call only changes these settings.
    """
    install_with(_adapter, budget, spill_dir)


def stats() -> Stats:
    """NumPy's share of the host's pool."""
    return stats_of(_adapter.FRAMEWORK.name)
