"""linear_cross_entropy for PyTorch's autograd. All that it holds are saved tensors."""

import numbers
from typing import Any

import torch
from torch.nn import functional

from .._checks import choice
from .._errors import InvalidTypeError, InvalidValueError
from . import _torch_operators as operators
from ._torch_operators import Options

_REDUCTIONS = ("none", "sum", "mean")
_SCORES_AT_ONCE = 1 << 22


# An operator's own autograd does not pass through torch.func's transforms, as these functions do.
class _Losses(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(
        data: Any, weight: Any, bias: Any, target: Any, of_data: bool,
        smoothing: float, cap: Any, rounds: bool,
    ) -> Any:  # fmt: skip
        return operators.losses(data, weight, bias, target, of_data, smoothing, cap, rounds)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
        ctx.save_for_backward(*inputs[:4], output[1])
        ctx.mark_non_differentiable(output[1])
        ctx.options = inputs[5:]

    @staticmethod
    def backward(ctx: Any, sent: Any, _: Any) -> tuple[Any, ...]:
        wanted = [bool(each) for each in ctx.needs_input_grad[:3]]
        found = _Gradients.apply(sent, *ctx.saved_tensors, *wanted, *ctx.options)
        return *(found[place] if wanted[place] else None for place in range(3)), *[None] * 5


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(
        sent: Any, data: Any, weight: Any, bias: Any, target: Any, totals: Any,
        of_data: bool, of_weight: bool, of_bias: bool, smoothing: float, cap: Any, rounds: bool,
    ) -> Any:  # fmt: skip
        wanted = [of_data, of_weight, of_bias]
        return operators.gradients(
            sent, data, weight, bias, target, totals, wanted, smoothing, cap, rounds
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.save_for_backward(*inputs[:5])
        ctx.wanted, ctx.options = inputs[6:9], Options(*inputs[9:])

    @staticmethod
    def backward(ctx: Any, *back: Any) -> tuple[Any, ...]:
        given = [each if is_real else None for each, is_real in zip(back, ctx.wanted, strict=True)]
        return *_second_order(ctx.saved_tensors, given, ctx.options), *[None] * 8


def _second_order(saved: tuple[Any, ...], back: list[Any], options: Options) -> list[Any]:
    """The gradients of (sent, data, weight, bias), given those of the loss's three gradients.

    It takes a few rows at a time, in PyTorch's own operators, so it has gradients in its turn.
    """
    *inputs, target = saved
    dtype = operators.sum_type(inputs[1], inputs[2])
    cast: list[Any] = [None if each is None else each.to(dtype) for each in (*inputs, *back)]
    sent, data, weight, bias, to_data, to_weight, to_bias = cast
    of_sent, of_data, of_weight, of_bias = [], [], 0, 0
    classes, step = weight.shape[0], max(_SCORES_AT_ONCE // weight.shape[0], 1)
    for start in range(0, max(data.shape[0], 1), step):
        rows = slice(start, start + step)
        x, g = data[rows], sent[rows, None]
        scores, slopes, bends = functional.linear(x, weight, bias), 1, 0
        if options.softcap is not None:
            shares = (scores / options.softcap).tanh()
            scores, slopes = shares * options.softcap, 1 - shares**2
            bends = -2 / options.softcap * shares * slopes
        chances, spread = scores.softmax(1), options.label_smoothing
        hits = (target[rows, None] == torch.arange(classes, device=x.device)).to(dtype)
        misses = chances - hits * (1 - spread) - spread / classes
        errors = misses * slopes
        # The three gradients are linear in g * errors, and this is the gradient of that product.
        pull = torch.zeros_like(errors) + (0 if to_bias is None else to_bias)
        pull = pull + (0 if to_data is None else to_data[rows] @ weight.T)
        pull = pull + (0 if to_weight is None else x @ to_weight.T)
        sloped = pull * slopes
        of_capped = chances * (sloped - (sloped * chances).sum(1, keepdim=True))
        of_scores = g * (of_capped * slopes + pull * misses * bends)
        of_sent.append((pull * errors).sum(1))
        of_data.append(of_scores @ weight + (0 if to_weight is None else g * errors @ to_weight))
        of_weight += of_scores.T @ x + (0 if to_data is None else (g * errors).T @ to_data[rows])
        of_bias += of_scores.sum(0)
    found: list[Any] = [torch.cat(of_sent), torch.cat(of_data), of_weight, of_bias]
    return [
        None if own is None else each.to(own.dtype) for each, own in zip(found, inputs, strict=True)
    ]


operators.losses.register_autograd(_Losses.backward, setup_context=_Losses.setup_context)


def loss(
    data: Any,
    weight: Any,
    target: Any,
    bias: Any,
    ignored: int,
    reduction: str,
    smoothing: Any,
    softcap: Any,
) -> Any:
    choice("reduction", reduction, _REDUCTIONS)
    given = {"label_smoothing": smoothing} | ({} if softcap is None else {"softcap": softcap})
    for name, number in given.items():
        if isinstance(number, bool) or not isinstance(number, numbers.Real):
            raise InvalidTypeError(f"{name} must be a number, not {type(number).__name__}")
    layer = {"input": data, "weight": weight} | ({} if bias is None else {"bias": bias})
    for name, tensor in (layer | {"target": target}).items():
        if not isinstance(tensor, torch.Tensor):
            raise InvalidTypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.is_floating_point() != (name in layer):
            wanted = "floats" if name in layer else "class numbers"
            raise InvalidTypeError(f"{name} must hold {wanted}, not {tensor.dtype}")
        if tensor.is_floating_point() and tensor.element_size() < 2:
            raise InvalidTypeError(f"{name} must have 16 bits or more, not {tensor.dtype}")
        if tensor.layout != torch.strided:
            raise InvalidTypeError(f"{name} must be dense, not {tensor.layout}")
        if tensor.device != data.device:
            raise InvalidValueError(f"{name} is on {tensor.device}, but input is on {data.device}")
    if data.ndim == 0 or target.shape != data.shape[:-1]:
        raise InvalidValueError(
            f"input of shape {tuple(data.shape)} needs a target for each row, "
            f"not a target of shape {tuple(target.shape)}"
        )
    if 0 in weight.shape:
        raise InvalidValueError(f"weight must not be empty, but has shape {tuple(weight.shape)}")
    if weight.ndim != 2 or weight.shape[1] != data.shape[-1]:
        raise InvalidValueError(
            f"input of shape {tuple(data.shape)} needs a weight of shape (classes, "
            f"{data.shape[-1]}), not {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise InvalidValueError(f"bias must have shape ({len(weight)},), not {tuple(bias.shape)}")
    rows, labels = data.reshape(target.numel(), data.shape[-1]), target.flatten().long()
    counts = labels != ignored
    device = data.device.type
    is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    rounds = is_cast and operators.sum_type(data, weight) == torch.float32
    rows = rows.to(torch.get_autocast_dtype(device)) if rounds else rows
    options = Options(float(smoothing), None if softcap is None else float(softcap), rounds)
    of_data = torch.is_grad_enabled() and data.requires_grad
    losses, _ = _Losses.apply(rows, weight, bias, labels * counts, of_data, *options)
    losses = torch.where(counts, losses, 0)
    if reduction == "none":
        return losses.reshape(target.shape)
    return losses.sum() / (1 if reduction == "sum" else counts.sum().clamp(min=1))
