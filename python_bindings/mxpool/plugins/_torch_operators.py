"""The wide loss and its gradients as PyTorch operators, which keep nothing between calls."""

from typing import Any

import torch
from torch import Tensor

from .. import _core, autograd, nd
from ..nd import _foreign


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


def _layer(data: Tensor, weight: Tensor, bias: Tensor | None) -> list[Any]:
    dtype = sum_type(data, weight)
    return [None if each is None else _borrowed(each, dtype) for each in (data, weight, bias)]


def _fused(layer: list[Any], target: Tensor, totals: Tensor | None) -> _core.WideLoss:
    data, weight, bias = layer[0]._handle, layer[1]._handle, getattr(layer[2], "_handle", None)
    known = None if totals is None else _borrowed(totals, torch.float64)._handle
    return _core.WideLoss(data, weight, bias, _borrowed(target, torch.int64)._handle, known)


def _totals_shape(data: Tensor, weight: Tensor, for_gradients: bool) -> tuple[int, int]:
    """Without gradients one cheaper sweep will do, and float64 has no fused sweeps."""
    is_fused = for_gradients and sum_type(data, weight) == torch.float32
    return data.shape[0], data.shape[1] + _core.WideLoss.more_totals if is_fused else 0


@torch.library.custom_op("mxpool::linear_cross_entropy", mutates_args=())  # type: ignore[untyped-decorator]
def losses(
    data: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, for_gradients: bool
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the sums over the classes that its gradients need."""
    shape, dtype = _totals_shape(data, weight, for_gradients), sum_type(data, weight)
    if len(data) == 0:
        return data.new_empty(0, dtype=dtype), data.new_empty(shape, dtype=torch.float64)
    layer = _layer(data, weight, bias)
    if shape[1] == 0:
        found = nd.linear_cross_entropy(
            layer[0], layer[1], _borrowed(target, torch.int64), layer[2]
        )
        return _as_tensor(found, data, dtype), data.new_empty(shape, dtype=torch.float64)
    fused = _fused(layer, target, None)
    return (
        _as_tensor(nd.NDArray(fused.losses()).reshape(-1), data, dtype),
        _as_tensor(nd.NDArray(fused.totals()), data, torch.float64),
    )


@losses.register_fake  # type: ignore[untyped-decorator]
def _(
    data: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, for_gradients: bool
) -> tuple[Tensor, Tensor]:
    totals = data.new_empty(_totals_shape(data, weight, for_gradients), dtype=torch.float64)
    return data.new_empty(data.shape[0], dtype=sum_type(data, weight)), totals


def _by_the_tape(layer: list[Any], target: Tensor, sent: Tensor, wanted: list[bool]) -> list[Any]:
    variables = [each for each, is_wanted in zip(layer, wanted, strict=True) if is_wanted]
    for each in variables:
        _core.mark_variable(each._handle, None, False)
    with autograd.record():
        found = nd.linear_cross_entropy(
            layer[0], layer[1], _borrowed(target, torch.int64), layer[2]
        )
    gradients = iter(autograd.grad(found, variables, _borrowed(sent, sent.dtype)))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _by_the_totals(fused: _core.WideLoss, sent: Tensor, wanted: list[bool]) -> list[Any]:
    column = _borrowed(sent, torch.float64).reshape(-1, 1)._handle
    of_data = nd.NDArray(fused.of_data(column)) if wanted[0] else None
    return [of_data, *(map(nd.NDArray, fused.of_layer(column)) if any(wanted[1:]) else [None] * 2)]


@torch.library.custom_op("mxpool::linear_cross_entropy_backward", mutates_args=())  # type: ignore[untyped-decorator]
def gradients(
    sent: Tensor,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    totals: Tensor,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the data, the weight and the bias. One that is not `wanted` is empty."""
    empty = _empty_gradients(sent, data, weight, bias, target, totals, [False] * 3)
    if len(data) == 0:
        zeros = _empty_gradients(sent, data, weight, bias, target, totals, wanted)
        return tuple(each.zero_() for each in zeros)
    layer = _layer(data, weight, bias)
    if totals.shape[1] == 0:
        found = _by_the_tape(layer, target, sent, wanted)
    else:
        found = _by_the_totals(_fused(layer, target, totals), sent, wanted)
    return tuple(
        _as_tensor(array, data, none.dtype) if is_wanted else none
        for array, none, is_wanted in zip(found, empty, wanted, strict=True)
    )


def _empty_gradients(
    sent: Tensor,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    totals: Tensor,
    wanted: list[bool],
) -> tuple[Tensor, ...]:
    layer = data, weight, weight if bias is None else bias
    return tuple(
        each.new_empty(each.shape if is_wanted else 0)
        for each, is_wanted in zip(layer, wanted, strict=True)
    )


gradients.register_fake(_empty_gradients)
