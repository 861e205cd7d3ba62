"""The pools as the storage of PyTorch's tensors, and a loss for it. See docs/jobs.md."""

import sys
from typing import Any

from .._adapters import torch as _adapter
from .._errors import InvalidValueError
from ._serving import Budget, Folder, Stats, install_with, stats_of

__all__ = ["Stats", "explain", "install", "is_lazy", "linear_cross_entropy", "stats"]


def install(
    budget: Budget = None,
    spill_dir: Folder = None,
    lazy: bool | None = None,
    lazy_cuda: bool = False,
) -> None:
    """Makes the pools PyTorch's storage. Call it before `import torch`, which then verifies it.

    `budget` limits the host's pool and that of each GPU, and is shared by all frameworks in the
    process. With `spill_dir`, what does not fit there is served from files in that folder, and
    not refused. Wide tensors on the host stay lazy, unless `lazy` is False, and with `lazy_cuda`
    so do those on a GPU. A later call only changes the settings that it gives.
    """
    if lazy_cuda and lazy is False:
        raise InvalidValueError("lazy_cuda=True needs lazy tensors, which lazy=False turns off")
    install_with(_adapter, budget, spill_dir)
    if lazy is not None or lazy_cuda:
        _adapter.set_laziness(2 if lazy_cuda else int(bool(lazy)))


def is_lazy(tensor: Any) -> bool:
    """Whether the tensor holds an expression, and not values."""
    wide = sys.modules.get("mxpool._wide")
    return wide is not None and bool(wide.is_lazy(tensor))


def explain(tensor: Any) -> str:
    """What NDArray.explain says, for a tensor."""
    from .. import _wide  # it imports PyTorch

    return _wide.explain(tensor)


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
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> Any:
    """`cross_entropy(linear(input, weight, bias), target)`, without holding the scores.

    The classes are along the last axis. With `softcap=c`, a score s becomes c * tanh(s / c).
    It needs no `install`. See docs/pytorch.md.
    """
    from ._torch_loss import loss  # it imports PyTorch

    return loss(input, weight, target, bias, ignore_index, reduction, label_smoothing, softcap)
