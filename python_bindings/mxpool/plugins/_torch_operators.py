"""The wide loss and its gradients as PyTorch operators, which keep nothing between calls."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core, autograd, nd
from .._errors import InvalidValueError
from ..nd import _foreign


class Options(NamedTuple):
    label_smoothing: float
    softcap: float | None
    rounds_weight: bool  # to the data's dtype, a block at a time, as autocast would all at once


def sum_type(data: Tensor, weight: Tensor) -> Any:
    return torch.promote_types(torch.promote_types(data.dtype, weight.dtype), torch.float32)


def _borrowed(tensor: Tensor, dtype: Any) -> nd.NDArray:
    """The tensor's values in `dtype`. A matrix is read where it lies, whatever its layout."""
    tensor = tensor.detach()
    is_plain = tensor.is_contiguous() and tensor.data_ptr() % tensor.element_size() == 0
    if is_plain and tensor.dtype == dtype and not tensor.is_neg():
        return nd.from_dlpack(tensor)
    if (matrix := _foreign.float_matrix(tensor)) is not None:
        return nd.NDArray(matrix).astype(str(dtype).removeprefix("torch."), copy=False)
    return nd.from_dlpack(tensor.new_empty(tensor.shape, dtype=dtype).copy_(tensor))


def _as_tensor(array: nd.NDArray, like: Tensor, dtype: Any) -> Tensor:
    """Computes an array straight into a new tensor, so a wide gradient exists only once."""
    tensor = like.new_empty(array.shape, dtype=dtype)
    array.copyto(nd.from_dlpack(tensor))
    return tensor


def _layer(data: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> list[Any]:
    sums = sum_type(data, weight)
    operands = data.dtype if data.dtype == weight.dtype or options.rounds_weight else sums
    layer = [_borrowed(data, operands), _borrowed(weight, operands)]
    return [*layer, None if bias is None else _borrowed(bias, sums)]


def _fused(
    layer: list[Any], target: Tensor, options: Options, of_data: bool, totals: Tensor | None
) -> _core.WideLoss:
    data, weight, bias = layer[0]._handle, layer[1]._handle, getattr(layer[2], "_handle", None)
    known = None if totals is None else _borrowed(totals, torch.float64)._handle
    labels = _borrowed(target, torch.int64)._handle
    return _core.WideLoss(data, weight, bias, labels, *options[:2], of_data, known)


def _general(layer: list[Any], target: Tensor, options: Options) -> nd.NDArray:
    labels = _borrowed(target, torch.int64)
    return nd.linear_cross_entropy(
        layer[0],
        layer[1],
        labels,
        layer[2],
        label_smoothing=options.label_smoothing,
        softcap=options.softcap,
    )


def _totals_width(data: Tensor, weight: Tensor, options: Options, of_data: bool) -> int:
    """As WideLoss lays them out. float64 has no fused sweeps, and so no totals."""
    sums = 1 + (data.shape[1] if of_data else 0)
    width = _core.WideLoss.row_totals + sums * (2 if options.label_smoothing else 1)
    return width if sum_type(data, weight) == torch.float32 else 0


def _new_totals(data: Tensor, weight: Tensor, options: Options, of_data: bool) -> Tensor:
    width = _totals_width(data, weight, options, of_data)
    return data.new_empty((data.shape[0], width), dtype=torch.float64)


@torch.library.custom_op("mxpool::linear_cross_entropy", mutates_args=())  # type: ignore[untyped-decorator]
def losses(
    data: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, of_data: bool,
    label_smoothing: float = 0.0, softcap: float | None = None, rounds_weight: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Each row's loss, and the sums over the classes that its gradients need.

    Those for the data's gradient are left out unless `of_data`.
    """
    options, dtype = Options(label_smoothing, softcap, rounds_weight), sum_type(data, weight)
    totals = _new_totals(data, weight, options, of_data)
    if len(data) == 0:
        return data.new_empty(0, dtype=dtype), totals
    layer = _layer(data, weight, bias, options)
    if totals.shape[1] == 0:
        return _as_tensor(_general(layer, target, options), data, dtype), totals
    fused = _fused(layer, target, options, of_data, None)
    nd.NDArray(fused.totals()).copyto(nd.from_dlpack(totals))
    return _as_tensor(nd.NDArray(fused.losses()).reshape(-1), data, dtype), totals


@losses.register_fake  # type: ignore[untyped-decorator]
def _(
    data: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, of_data: bool,
    label_smoothing: float = 0.0, softcap: float | None = None, rounds_weight: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    totals = _new_totals(data, weight, Options(label_smoothing, softcap, rounds_weight), of_data)
    return data.new_empty(data.shape[0], dtype=sum_type(data, weight)), totals


def _by_the_tape(
    layer: list[Any], target: Tensor, options: Options, sent: Tensor, outs: list[Any]
) -> None:
    variables = [each for each, out in zip(layer, outs, strict=True) if out is not None]
    for each in variables:
        _core.mark_variable(each._handle, None, False)
    with autograd.record():
        found = _general(layer, target, options)
    gradients = iter(autograd.grad(found, variables, _borrowed(sent, sent.dtype)))
    for out in outs:
        if out is not None:
            next(gradients).copyto(out)


def _by_the_totals(fused: _core.WideLoss, sent: Tensor, outs: list[Any]) -> None:
    column = _borrowed(sent, torch.float64).reshape(-1, 1)._handle
    if outs[0] is not None:
        nd.NDArray(fused.of_data(column)).copyto(outs[0])
    of_layer = [None if out is None else out._handle for out in outs[1:]]
    if of_layer != [None, None]:
        fused.write_of_layer(column, *of_layer)


@torch.library.custom_op("mxpool::linear_cross_entropy_backward", mutates_args=())  # type: ignore[untyped-decorator]
def gradients(
    sent: Tensor, data: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, totals: Tensor,
    wanted: list[bool], label_smoothing: float, softcap: float | None, rounds_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of the data, the weight and the bias. One that is not `wanted` is empty."""
    found = _empty_gradients(sent, data, weight, bias, target, totals, wanted)
    if len(data) == 0:
        return tuple(each.zero_() for each in found)
    options = Options(label_smoothing, softcap, rounds_weight)
    layer = _layer(data, weight, bias, options)
    outs = [nd.from_dlpack(each) if each.numel() else None for each in found]
    if totals.shape[1] == 0:
        _by_the_tape(layer, target, options, sent, outs)
    else:
        # Under vmap, the forward pass cannot always tell that the data has a gradient.
        of_data = totals.shape[1] == _totals_width(data, weight, options, True)
        known = totals if of_data or not wanted[0] else None
        _by_the_totals(_fused(layer, target, options, of_data or wanted[0], known), sent, outs)
    return found


def _empty_gradients(
    sent: Tensor,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    totals: Tensor,
    wanted: list[bool],
    *options: Any,
) -> tuple[Tensor, ...]:
    layer = data, weight, weight if bias is None else bias
    return tuple(
        each.new_empty(each.shape if is_wanted else 0)
        for each, is_wanted in zip(layer, wanted, strict=True)
    )


gradients.register_fake(_empty_gradients)


def _sample_by_sample(
    operator: Any, info: Any, axes: tuple[Any, ...], *arguments: Any
) -> tuple[tuple[Tensor, ...], int]:
    """The rule for vmap. Samples cannot be rows of one call, which sums their layer's gradients."""
    if info.batch_size == 0:
        raise InvalidValueError("vmap of linear_cross_entropy needs at least one sample")

    def sample(index: int) -> list[Any]:
        pairs = zip(arguments, axes, strict=True)
        return [each.select(axis, index) if isinstance(axis, int) else each for each, axis in pairs]

    results = [operator(*sample(index)) for index in range(info.batch_size)]
    return tuple(torch.stack(each) for each in zip(*results, strict=True)), 0


losses.register_vmap(functools.partial(_sample_by_sample, losses))
gradients.register_vmap(functools.partial(_sample_by_sample, gradients))
