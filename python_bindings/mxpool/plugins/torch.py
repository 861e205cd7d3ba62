"""The pools as the storage of PyTorch's tensors, and a loss for it. See docs/frameworks.md."""

from typing import Any

from .._adapters import torch as _adapter
from ._serving import Budget, Folder, Stats, install_with, stats_of

__all__ = ["Stats", "install", "linear_cross_entropy", "stats"]


def install(budget: Budget = None, spill_dir: Folder = None) -> None:
    """Makes the pools PyTorch's storage. Call it before `import torch`, which then verifies it.

    `budget` limits the host's pool and that of each GPU, and is shared by all frameworks in the
    process. With `spill_dir`, what does not fit there is served from files in that folder, and
    not refused. A later call only changes these settings.
    """
    install_with(_adapter, budget, spill_dir)


def stats() -> Stats:
    """PyTorch's share of the pools."""
    return stats_of(_adapter.FRAMEWORK.name)


def linear_cross_entropy(
    input: Any,
    weight: Any,
    target: Any,
    bias: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    """`cross_entropy(linear(input, weight, bias), target)`, without holding the scores.

    The classes are along the last axis. It needs no `install`. See docs/training.md.
    """
    from ._torch_loss import loss  # it imports PyTorch

    return loss(input, weight, target, bias, ignore_index, reduction)
