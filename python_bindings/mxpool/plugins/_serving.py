"""The settings and statistics that all plugins share."""

import dataclasses
import os
from types import ModuleType
from typing import TypeAlias

from .. import _core
from .._checks import size_in_bytes

Budget: TypeAlias = int | float | str | None
Folder: TypeAlias = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """A framework's share of what mx.storage.stats counts, and of the spill files, in bytes."""

    num_allocs: int
    num_stale_frees: int
    in_use: int
    spilled: int
    peak_spilled: int


def stats_of(client: str) -> Stats:
    return Stats(**_core.client_stats(client))


def install_with(adapter: ModuleType, budget: Budget, spill_dir: Folder) -> None:
    adapter.check()
    _core.follow_client_environment()
    if spill_dir is not None:
        _core.spill_to(os.fspath(spill_dir))
    if budget is not None:
        _core.set_client_budget(
            budget if isinstance(budget, str) else str(size_in_bytes("a budget", budget))
        )
    adapter.install()
