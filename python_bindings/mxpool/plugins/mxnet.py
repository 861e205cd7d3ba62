"""The pool as libmxnet's storage, and MXNet's arrays as mxpool's. See docs/from-mxnet.md."""

from .. import _core
from .._adapters import framework as _framework
from .._adapters import mxnet as _adapter
from ._mxnet_arrays import unwrap, wrap
from ._serving import Budget, Folder, Stats, install_with

__all__ = ["Stats", "install", "library_path", "stats", "unwrap", "wrap"]


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Makes the pools libmxnet's storage. Call it before `import mxnet`, which then verifies it.

    `budget` limits the host's pool and that of each GPU that MXNet uses. With `spill_dir`, what
    does not fit on the host is served from files in that folder, and not refused. A later call
    only changes these settings.
    """
    install_with(_adapter, budget, spill_dir)


def library_path() -> str:
    """libmxpool_mxnet.so, for LD_PRELOAD and for linkers."""
    return _framework.library_path("mxnet")


def stats() -> Stats:
    """MXNet's share of the pools."""
    return Stats(**_core.mxnet_stats())
