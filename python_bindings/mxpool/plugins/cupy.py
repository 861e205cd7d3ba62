"""The GPUs' pools as the storage of CuPy's arrays. See docs/jobs.md."""

from .._adapters import cupy as _adapter
from ._serving import Budget, Folder, Stats, install_with, stats_of

__all__ = ["Stats", "install", "stats"]


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Takes CuPy's later arrays from the GPUs' pools. It may come before or after the import.

    `budget` limits the host's pool and that of each GPU, and is shared by all frameworks in the
    process. `spill_dir` serves only the host's requests. A later call only changes these settings.
    """
    install_with(_adapter, budget, spill_dir)


def stats() -> Stats:
    """CuPy's share of the pools."""
    return stats_of(_adapter.FRAMEWORK.name)
