"""Budgets, statistics and traces of the memory pools, and the number of CPU threads."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from . import _core
from ._checks import integer, size_in_bytes
from ._traces import plot, smallest_budget
from .context import Context, _key_of

__all__ = [
    "Stats",
    "empty_cache",
    "num_threads",
    "plot",
    "record",
    "report",
    "reset_peak",
    "set_budget",
    "set_num_threads",
    "smallest_budget",
    "stats",
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """A pool at one moment. Sizes are in bytes; docs/jobs.md explains each field."""

    budget: int
    in_use: int
    committed: int
    cached: int
    peak_in_use: int
    peak_committed: int
    num_allocs: int
    num_frees: int
    num_refusals: int
    num_bad_frees: int
    num_page_calls: int
    bytes_to_device: int
    bytes_to_host: int
    bytes_copied_on_write: int = 0


def set_budget(ctx: Context, size: int | float | str) -> None:
    """Limits a device's pool to bytes, or to text such as "256MiB", "1.5 GB" or "80%".

    Cached pages are given back as needed. Below the pages under live arrays, this raises.
    """
    key = _key_of(ctx)
    _core.set_budget(key, size_in_bytes("a budget", size, whole=_core.memory_info(key)[1]))


def stats(ctx: Context | None = None) -> Stats:
    """The present figures of a device's pool."""
    return Stats(**_core.stats(_key_of(ctx)))


def reset_peak(ctx: Context | None = None) -> None:
    """Restarts the peaks from the present figures."""
    _core.reset_peak(_key_of(ctx))


def report(ctx: Context | None = None) -> str:
    """The budget, its use and the largest live arrays, as text for people."""
    return _core.report(_key_of(ctx))


def empty_cache(ctx: Context | None = None) -> None:
    """Gives the pool's cached pages back to the device or the operating system."""
    _core.empty_cache(_key_of(ctx))


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a trace of every pool, starting with the blocks that are live already."""
    recording = _core.Recording(os.fspath(path))
    try:
        yield
    finally:
        recording.finish()


def num_threads() -> int:
    """How many threads CPU kernels use."""
    return _core.num_threads()


def set_num_threads(count: int) -> None:
    """Sets how many threads CPU kernels use."""
    _core.set_num_threads(integer("the number of threads", count))
