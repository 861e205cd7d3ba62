"""The host's pool as the storage of TensorFlow's tensors. See docs/jobs.md."""

from .._adapters import tensorflow as _adapter
from ._serving import Budget, Folder, Stats, install_with, stats_of

__all__ = ["Stats", "install", "stats"]


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Makes the host's pool TensorFlow's storage. Call it before the import, which verifies it.

    `budget` is shared by all frameworks in the process. With `spill_dir`, what does not fit is
    served from files in that folder, and not refused. A later call only changes these settings.
    """
    install_with(_adapter, budget, spill_dir)


def stats() -> Stats:
    """TensorFlow's share of the host's pool."""
    return stats_of(_adapter.FRAMEWORK.name)
