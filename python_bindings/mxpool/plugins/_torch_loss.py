"""nd.linear_cross_entropy as a function of PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _core, autograd, nd
from .._checks import choice
from .._errors import InvalidTypeError, InvalidValueError

_REDUCTIONS = ("none", "sum", "mean")


def _borrowed(tensor: Any) -> nd.NDArray:
    return nd.from_dlpack(tensor.detach().contiguous())


def _as_tensor(array: nd.NDArray, like: Any) -> Any:
    """Computes an array straight into a new tensor, so a wide gradient exists only once."""
    tensor = like.new_empty(array.shape)
    target = _borrowed(tensor)
    array.copyto(target)
    target.wait_to_read()
    return tensor


def _recorded(ctx: Any, tensors: Sequence[Any]) -> tuple[nd.NDArray, dict[int, _core.Array]]:
    """Records the losses of (data, weight, bias, target).

    Also returns the inputs that need gradients, keyed by their position.
    """
    arrays: list[Any] = [None if each is None else _borrowed(each) for each in tensors]
    data, weight, bias, target = arrays
    wanted = {
        place: each._handle
        for place, each in enumerate((data, weight, bias))
        if each is not None and ctx.needs_input_grad[place]
    }
    for handle in wanted.values():
        _core.mark_variable(handle, None, False)
    with autograd.record():
        return nd.linear_cross_entropy(data, weight, target.copy(), bias, ctx.ignored), wanted


class _Losses(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, data: Any, weight: Any, bias: Any, target: Any, ignored: int) -> Any:
        ctx.save_for_backward(data, weight, bias, target)  # PyTorch then notices a write to them
        ctx.ignored = ignored
        ctx.record = _recorded(ctx, (data, weight, bias, target))
        return _as_tensor(ctx.record[0].detach(), data)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, sent: Any) -> tuple[Any, ...]:
        tensors, gradients = ctx.saved_tensors, [None] * len(ctx.needs_input_grad)
        # `ctx` lives as long as the loss, so the record is released now. With retain_graph, a later
        # backward records again.
        (losses, wanted), ctx.record = ctx.record or _recorded(ctx, tensors), None
        found = _core.differentiate(
            [losses._handle], [_borrowed(sent)._handle], list(wanted.values()), True
        )
        for place, handle in zip(wanted, found, strict=True):
            assert handle is not None
            gradients[place] = _as_tensor(nd.NDArray(handle), tensors[place])
        return tuple(gradients)


def loss(data: Any, weight: Any, target: Any, bias: Any, ignored: int, reduction: str) -> Any:
    choice("reduction", reduction, _REDUCTIONS)
    layer = {"input": data, "weight": weight} | ({} if bias is None else {"bias": bias})
    for name, tensor in (layer | {"target": target}).items():
        if not isinstance(tensor, torch.Tensor):
            raise InvalidTypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.is_floating_point() != (name in layer):
            wanted = "floats" if name in layer else "class numbers"
            raise InvalidTypeError(f"{name} must hold {wanted}, not {tensor.dtype}")
        if tensor.device != data.device:
            raise InvalidValueError(f"{name} is on {tensor.device}, but input is on {data.device}")
    if data.ndim == 0 or target.shape != data.shape[:-1]:
        raise InvalidValueError(
            f"input of shape {tuple(data.shape)} needs a target for each row, "
            f"not a target of shape {tuple(target.shape)}"
        )
    dtype = torch.promote_types(torch.promote_types(data.dtype, weight.dtype), torch.float32)
    wide: list[Any] = [None if each is None else each.to(dtype) for each in (data, weight, bias)]
    if not torch.is_grad_enabled():
        wide = [None if each is None else each.detach() for each in wide]
    rows, labels = wide[0].reshape(-1, data.shape[-1]), target.reshape(-1).long()
    losses = _Losses.apply(rows, *wide[1:], labels, ignored)
    if reduction == "none":
        return losses.reshape(target.shape)
    return losses.sum() / (1 if reduction == "sum" else (labels != ignored).sum().clamp(min=1))
