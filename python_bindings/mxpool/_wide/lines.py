"""Operators that work along some axes: PyTorch's own kernel gets whole lines of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .calls import Call, Declined, Laid, broadcast_shape, rule
from .tensor import value_of
from .values import Value, by_kernel


def along_lines(call: Call, axes: Sequence[int], **for_miniature: Any) -> Any:
    """The tensors must agree in all other axes."""
    names = [name for name, each in call.arguments.items() if isinstance(each, Tensor)]
    values = [value_of(call[name]) for name in names]
    across = {tuple(1 if a in axes else n for a, n in enumerate(v.shape)) for v in values}
    if len(across) > 1 or any(each.numel == 0 or each.ndim == 0 for each in values):
        raise Declined
    lines, rest = across.pop(), call.where(**dict.fromkeys(names))

    def result(like: Tensor, pick: Callable[[Any], Tensor]) -> Any:
        is_kept = like.dim() == len(lines)
        shape = [like.shape[a] if a in axes and is_kept else n for a, n in enumerate(lines)]

        def kernel(*tiles: Tensor) -> Tensor:
            return pick(rest.where(**dict(zip(names, tiles, strict=True))).run())

        value = by_kernel(kernel, values, shape, like.dtype, axes)
        dropped = [length for axis, length in enumerate(shape) if axis not in axes]
        return Laid.like(like, value if is_kept else value.reshape(dropped))

    likes = call.miniature(axes, **for_miniature)
    if isinstance(likes, Tensor):
        return result(likes, lambda one: one)
    return tuple(result(like, lambda all_, i=i: all_[i]) for i, like in enumerate(likes))  # type: ignore[misc]


@rule(
    "cumsum cumprod logcumsumexp cummax cummin kthvalue median nanmedian mode prod nansum aminmax "
    "glu"
)
def _along_dim(call: Call) -> Any:
    rank, named = call["self"].dim(), call["dim"]
    named = [named] if isinstance(named, int) else named
    if not named:
        return _of_everything(call)
    if rank == 0 or not all(-rank <= axis < rank for axis in named):
        raise Declined
    return along_lines(call, [axis % rank for axis in named])


def _of_everything(call: Call) -> Any:
    tensor = call["self"]
    if tensor.dim() < 2 or call["keepdim"] or call.name.endswith("median"):
        raise Declined
    if call.name == "aminmax":
        return tensor.min(), tensor.max()
    reduce = getattr(torch, call.name)
    return reduce(reduce(tensor, -1, dtype=call["dtype"]))


def _distances(x1: Tensor, x2: Tensor, p: float, way: Any) -> Tensor:
    return torch.ops.aten._cdist_forward(x1.squeeze(-2), x2.squeeze(-3), p, way)


def _pairs(call: Call) -> tuple[Value, Value, tuple[int, ...]]:
    """The two sets of points with an axis for each other, and the shape of their pairs."""
    a, b = value_of(call["x1"]), value_of(call["x2"])
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-1] or 0 in a.shape + b.shape:
        raise Declined
    a = a.reshape((*a.shape[:-1], 1, a.shape[-1]))
    b = b.reshape((*b.shape[:-2], 1, *b.shape[-2:]))
    return a, b, broadcast_shape(a.shape[:-1], b.shape[:-1])


@rule("_cdist_forward")
def _distance(call: Call) -> Value:
    like, (a, b, shape), p = call.miniature(), _pairs(call), call["p"]
    # With p = 2, PyTorch would choose its formula by the size of the tile.
    way = call["compute_mode"] or (1 if max(shape[-2:]) > 25 else 2)
    kernel = lambda x1, x2: _distances(x1, x2, p, way)  # noqa: E731
    return by_kernel(kernel, [a, b], (*shape, 1), like.dtype, [len(shape)]).reshape(shape)


@rule("_cdist_backward")
def _distance_gradient(call: Call) -> Value:
    (a, b, shape), p = _pairs(call), call["p"]
    first, *_, last = call.tensors()
    sent, distances = (value_of(each).reshape((*shape, 1)) for each in (first, last))

    def kernel(grad: Tensor, x1: Tensor, x2: Tensor, cdist: Tensor) -> Any:
        points = x1.squeeze(-2), x2.squeeze(-3)
        return torch.ops.aten._cdist_backward(grad.squeeze(-1), *points, p, cdist.squeeze(-1))

    whole = [len(shape) - 1, len(shape)]
    return by_kernel(kernel, [sent, a, b, distances], a.shape, a.dtype, whole).reshape(
        call["x1"].shape
    )
