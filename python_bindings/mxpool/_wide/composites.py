"""Operators that are made of others, mostly by PyTorch's own definitions."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .._adapters import torch_gate
from .calls import Call, Declined, Laid, Mismatch, map_tensors, rule
from .pointwise import converted, pointwise
from .tensor import is_ours, readable, value_of
from .values import Value, concatenate, constant


@rule(
    "_euclidean_dist _safe_softmax select_backward slice_backward diagonal_backward select_scatter "
    "slice_scatter diagonal_scatter constant_pad_nd dist rot90 _trilinear"
)
def _by_its_kernel(call: Call) -> Any:
    """These have one kernel for all devices, which only calls other operators."""
    args, kwargs = call.split()
    with torch_gate.births(True):
        return call.op.redispatch(
            torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs
        )


@rule(
    "mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss "
    "huber_loss_backward soft_margin_loss soft_margin_loss_backward binary_cross_entropy_backward "
    "binary_cross_entropy_with_logits log_sigmoid_forward triu tril trace roll stack "
    "native_layer_norm native_layer_norm_backward addmv native_dropout_backward"
)
def _decomposed(call: Call) -> Any:
    if call.op not in decomposition_table:
        raise Declined
    args, kwargs = call.split()
    try:
        with torch_gate.births(True):
            return decomposition_table[call.op](*args, **kwargs)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:  # in other words than the kernel's
        raise Mismatch from error


@rule("binary_cross_entropy")
def _loss_by_elements(call: Call) -> Any:
    if call["self"].shape != call["target"].shape:
        raise Mismatch
    losses = pointwise(call.where(reduction=0, weight=call["weight"]))
    if call["reduction"] == 0:
        return losses
    name, axes = "mean" if call["reduction"] == 1 else "sum", range(losses.value.ndim)
    return losses.value.reduce(name, axes).to(losses.value.dtype).reshape(())


@rule("equal")
def _equal(call: Call) -> bool:
    a, b = call["self"], call["other"]
    return bool(a.shape == b.shape and (a == b).all())


@rule("cat")
def _joined(call: Call) -> Laid:
    like, tensors = call.miniature(), [x for x in call["tensors"] if x.shape != (0,)]
    axis = call["dim"] % like.dim()
    if len({(*each.shape[:axis], *each.shape[axis + 1 :]) for each in tensors}) > 1:
        raise Mismatch
    if not any(each.numel() for each in tensors):
        raise Declined
    return Laid.like(like, concatenate([converted(value_of(x), like.dtype) for x in tensors], axis))


def copy_of_view(call: Call) -> Any:
    """Such as `diagonal_copy`."""
    packet = getattr(torch.ops.aten, call.name.removesuffix("_copy"), None)
    view = getattr(packet, call.op._overloadname, None)
    if view is None or call.name in ("as_strided_copy", "narrow_copy"):  # these check otherwise
        raise Declined
    copied = functools.partial(torch.clone, memory_format=torch.contiguous_format)
    return map_tensors(copied, Call(view, call.arguments).run())


@rule("repeat")
def _repeated(call: Call) -> Value:
    value, times = value_of(call["self"]), call["repeats"]
    if len(times) < value.ndim or min([*times, value.numel]) <= 0:
        raise Declined
    pairs = list(zip(times, (1,) * (len(times) - value.ndim) + value.shape, strict=True))
    if all(1 in pair for pair in pairs):
        return value.expand([math.prod(pair) for pair in pairs])
    spread = value.reshape([n for _, length in pairs for n in (1, length)])
    return spread.expand([n for pair in pairs for n in pair]).reshape([a * b for a, b in pairs])


@rule("zeros eye")
def _sparse_constant(call: Call) -> Value:
    """`zeros` comes here only from `one_hot`."""
    sizes = (
        {"size": [1]} if call.name == "zeros" else dict.fromkeys({"n", "m"} & {*call.arguments}, 1)
    )
    like = call.where(**sizes).run()
    rows, columns = call["n"], call["m"]
    shape = call["size"] if rows is None else (rows, rows if columns is None else columns)
    if not is_ours(like) or not torch_gate.serves(like.device) or min(shape, default=0) <= 0:
        raise Declined
    zeros = constant(shape, 0, like.dtype, like.device)
    if call.name == "zeros":
        return zeros
    places = torch.arange(min(shape), device=like.device) * (shape[1] + 1)
    return zeros.patch(places, like.new_ones(len(places)))


@rule("flip")
def _flipped(call: Call) -> Laid:
    like, value = call.miniature(), value_of(call["self"])
    for axis in call["dims"] if value.ndim else ():
        value = value.narrow(axis, value.shape[axis] - 1, value.shape[axis], -1)
    return Laid.like(like, value)


def _classes_and_weights(call: Call) -> tuple[int, Tensor, Tensor, Tensor]:
    """The axis of the classes, and along it each target, whether it counts, and its weight."""
    scores, target, weight = call["self"], readable(call["target"]), call["weight"]
    axis = min(scores.dim() - 1, 1)
    if scores.dim() not in ((4,) if "2d" in call.name else (2,)) or scores.numel() == 0:
        raise Declined
    classes = scores.shape[axis]
    if target.shape != (len(scores), *scores.shape[2:]) or target.dtype != torch.int64:
        raise Mismatch
    if weight is not None and (weight.shape, weight.dtype) != ((classes,), scores.dtype):
        raise Mismatch
    counts = (target != call["ignore_index"]).unsqueeze(axis)
    ids = target.unsqueeze(axis) * counts
    if (outside := ids[(ids < 0) | (ids >= classes)]).numel():
        row = torch.zeros(1, classes, device=scores.device)
        torch.nn.functional.nll_loss(row, outside[:1], ignore_index=call["ignore_index"])
    weights = counts.to(scores.dtype) if weight is None else readable(weight)[ids] * counts
    return axis, ids, counts, weights.to(torch.promote_types(scores.dtype, torch.float32))


@rule("nll_loss_forward nll_loss2d_forward")
def _loss(call: Call) -> tuple[Tensor, Tensor]:
    axis, ids, counts, weights = _classes_and_weights(call)
    losses = torch.where(counts, -readable(call["self"].gather(axis, ids)) * weights, 0)
    total = weights.sum() if call["reduction"] else weights.new_zeros(())
    found = [losses.squeeze(axis), losses.sum() / total, losses.sum()][call["reduction"]]
    return found.to(call["self"].dtype), total.to(call["self"].dtype)


@rule("nll_loss_backward nll_loss2d_backward")
def _loss_gradient(call: Call) -> Any:
    axis, ids, counts, weights = _classes_and_weights(call)
    sent, reduction = readable(call["grad_output"]), call["reduction"]
    sent = (
        sent.unsqueeze(axis) if reduction == 0 else sent / [call["total_weight"], 1][reduction - 1]
    )
    zeros = torch.zeros_like(call["self"], memory_format=torch.contiguous_format)
    return zeros.scatter_(axis, ids, torch.where(counts, -sent * weights, 0).to(zeros.dtype))
