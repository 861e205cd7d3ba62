"""Reductions, softmaxes and orderings."""

import math
from typing import Any

import torch
from torch import Tensor

from . import policy
from .calls import Call, Declined, Laid, Mismatch, rule
from .layouts import Layout
from .memory import nodes
from .pointwise import converted
from .tensor import cell_of, value_of
from .values import Value, apply, iota, own


def _operand(call: Call) -> tuple[Value, list[int], Any]:
    like = call.miniature()
    if call["self"].dim() == 0 or call["self"].numel() == 0:
        raise Declined
    return value_of(call["self"]), call.axes(), like


def _shaped(call: Call, reduced: Value, axes: list[int], dtype: Any) -> Value:
    shape = [n for axis, n in enumerate(reduced.shape) if call["keepdim"] or axis not in axes]
    return converted(reduced, dtype).reshape(shape)


@rule("sum mean")
def _sum(call: Call) -> Any:
    value, axes, like = _operand(call)
    known = cell_of(call["self"]).known.pop(("sum", Layout.of(call["self"]), *axes), None)
    if known and call.name == "sum" and like.dtype == value.dtype:
        return _shaped(call, known.move(0, axes[0]), axes, like.dtype)
    return _shaped(call, converted(value, like.dtype).reduce(call.name, axes), axes, like.dtype)


@rule("amax amin")
def _extreme(call: Call) -> Value:
    value, axes, like = _operand(call)
    return _shaped(call, value.reduce(call.name[-3:], axes), axes, like.dtype)


def _location(value: Value, name: str, axis: int) -> Value:
    return value.move(axis, -1).reduce(f"arg{name}", [value.ndim - 1]).move(-1, axis)


@rule("argmax argmin")
def _extreme_index(call: Call) -> Value:
    value, axes, _ = _operand(call)
    name = call.name[-3:]
    if len(axes) == 1:
        return _shaped(call, _location(value, name, axes[0]), axes, torch.int64)
    rows = value.rows()
    row = _location(rows.reduce(name, [1]), name, 0).computed().item()
    place = _location(rows.narrow(0, row, 1), name, 1) + row * rows.shape[1]
    return _shaped(call, place.reshape([1] * value.ndim), axes, torch.int64)


@rule("max min")
def _extreme_and_index(call: Call) -> Any:
    if call["other"] is not None:
        return getattr(torch, f"{call.name}imum")(call["self"], call["other"])
    if call["dim"] is None:
        return _extreme(call)
    value, axes, _ = _operand(call)
    ids = _location(value, call.name, axes[0])
    if policy.is_large(ids.nbytes, ids.device):
        values = value.reduce(call.name, axes)
    else:
        ids, rows = ids.settled(), value.move(axes[0], -1).rows()
        places = iota(ids.numel, ids.device) * rows.shape[1] + ids.reshape((ids.numel,))
        values = rows.at(places).reshape(ids.shape)
    return _shaped(call, values, axes, value.dtype), _shaped(call, ids, axes, torch.int64)


@rule("any all count_nonzero")
def _count(call: Call) -> Value:
    value, axes, like = _operand(call)
    if call["dim"] == [] and call.name != "count_nonzero":
        raise Declined
    marks = value if value.dtype == torch.bool else apply("not_equal", value)
    if call.name == "count_nonzero":
        found = marks.to(torch.int64).reduce("sum", axes)
    else:
        found = marks.to(torch.float32).reduce("max" if call.name == "any" else "min", axes)
    return _shaped(call, found, axes, like.dtype)


@rule("linalg_vector_norm norm")
def _norm(call: Call) -> Any:
    value, axes, like = _operand(call)
    order = next((each for each in (call["ord"], call["p"]) if each is not None), 2)
    sizes = value.to(like.dtype).widened()
    if order == 2:
        found = apply("sqrt", apply("square", sizes).reduce("sum", axes))
    elif math.isinf(order):
        found = apply("abs", sizes).reduce("max" if order > 0 else "min", axes)
    elif order in (0, 1):
        found = apply("abs" if order else "not_equal", sizes).reduce("sum", axes)
    else:
        total = apply("power", apply("abs", sizes), order).reduce("sum", axes)
        found = apply("power", total, 1 / order)
    return _shaped(call, found, axes, like.dtype)


@rule("var std var_mean std_mean")
def _variance(call: Call) -> Any:
    correction = 1 if call["correction"] is None else call["correction"]
    value, axes, _ = _operand(call.where(correction=0))
    count = math.prod(value.shape[axis] for axis in axes)
    if count <= correction:
        raise Declined
    mean = value.widened().reduce("mean", axes).settled()
    found = apply("square", value.widened() - mean).reduce("sum", axes) / (count - correction)
    found = apply("sqrt", found) if call.name.startswith("std") else found
    both = tuple(_shaped(call, each, axes, value.dtype) for each in (found, mean))
    return both if call.name.endswith("_mean") else both[0]


def _rows_and_sums(tensor: Tensor, axis: int) -> tuple[Value, Value]:
    """Of a float32 softmax. They are computed once for all the operators that need them."""
    value = value_of(tensor)
    known, key = cell_of(tensor).known, ("softmax", Layout.of(tensor), axis)
    if key not in known:
        rows = value.move(axis, -1).rows().widened()
        known[key] = rows, rows.softmax_sums().settled()
    both: tuple[Value, Value] = known[key]
    return both


@rule("_softmax _log_softmax")
def _softmax(call: Call) -> Value:
    like, tensor, takes_log = call.miniature(), call["self"], call.name == "_log_softmax"
    if tensor.dim() == 0 or tensor.numel() == 0:
        raise Declined
    axis = call.axis()
    if tensor.dtype == torch.float64:
        value = value_of(tensor)
        shifted = value - value.reduce("max", [axis]).settled()
        total = apply("exp", shifted).reduce("sum", [axis]).settled()
        return shifted - apply("log", total) if takes_log else apply("exp", shifted) / total
    rows, sums = _rows_and_sums(tensor, axis)
    moved = tensor.movedim(axis, -1).shape
    return rows.softmax(sums, takes_log).to(like.dtype).reshape(moved).move(-1, axis)


@rule("_softmax_backward_data _log_softmax_backward_data")
def _softmax_gradient(call: Call) -> Value:
    like, shape = call.miniature(), call["output"].shape
    if call["grad_output"].shape != shape or 0 in shape or not shape:
        raise Declined
    axis = call.axis(of="output")
    moved = [value_of(call[name]).move(axis, -1) for name in ("grad_output", "output")]
    sent, out = (each.rows().widened() for each in moved)
    if call.name == "_softmax_backward_data":
        found = out * (sent - (sent * out).reduce("sum", [1]).settled())
    else:
        found = sent - apply("exp", out) * sent.reduce("sum", [1]).settled()
    return found.to(like.dtype).reshape(moved[0].shape).move(-1, axis)


@rule("logsumexp")
def _log_of_sum(call: Call) -> Value:
    value, axes, like = _operand(call)
    size = value.numel // value.shape[axes[0]] * 8
    if len(axes) == 1 and value.dtype.itemsize <= 4 and not policy.is_large(size, value.device):
        sums = _rows_and_sums(call["self"], axes[0])[1].computed()
        largest, rest = sums.view(torch.float32).unbind(1)
        total = own(largest + rest.log1p())
        if not rest.isnan().any():
            kept = [1 if axis in axes else n for axis, n in enumerate(value.shape)]
            return _shaped(call, total.reshape(kept), axes, like.dtype)
    value = value.to(like.dtype).widened()
    largest = value.reduce("max", axes).settled()
    shift = apply("keep_if", largest, apply("isfinite", largest))
    found = apply("log", apply("exp", value - shift).reduce("sum", axes)) + shift
    return _shaped(call, found, axes, like.dtype)


def _sorted(call: Call, descending: bool) -> list[Value]:
    rows = value_of(call["self"]).move(call.axis(), -1)
    return [rows.sorted(descending, gives_indices) for gives_indices in (False, True)]


@rule("sort")
def _sort(call: Call) -> tuple[Laid, ...]:
    likes = call.miniature()
    if call["self"].dim() == 0:
        raise Declined
    both = zip(likes, _sorted(call, call["descending"]), strict=True)
    return tuple(Laid.like(like, each.move(-1, call.axis())) for like, each in both)


@rule("topk")
def _top(call: Call) -> tuple[Value, ...]:
    tensor, k = call["self"], call["k"]
    call.miniature(k=0)
    if tensor.dim() == 0 or tensor.numel() == 0:
        raise Declined
    axis = call.axis()
    if not 0 <= k <= tensor.shape[axis]:
        raise Mismatch
    if policy.is_large(tensor.numel() // tensor.shape[axis] * k * 8, tensor.device):
        both = [each.narrow(-1, 0, k) for each in _sorted(call, call["largest"])]
    else:
        rows = value_of(tensor).move(axis, -1).bound()
        both = [Value(each) for each in nodes.first_sorted(rows, k, call["largest"])]
    return tuple(each.move(-1, axis) for each in both)
