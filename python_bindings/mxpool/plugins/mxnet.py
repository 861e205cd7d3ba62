"""The pool as libmxnet's storage, and MXNet's arrays as mxpool's. See docs/mxnet.md."""

import dataclasses

from .. import _core
from ._mxnet_arrays import unwrap, wrap
from ._mxnet_install import install, library_path

__all__ = ["Stats", "install", "library_path", "stats", "unwrap", "wrap"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """MXNet's share of what mx.storage.stats counts, and what lies in spill files, in bytes."""

    num_allocs: int
    num_stale_frees: int
    in_use: int
    spilled: int
    peak_spilled: int


def stats() -> Stats:
    return Stats(**_core.mxnet_stats())
