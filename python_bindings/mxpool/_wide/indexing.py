"""Lookups and indexed writes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import policy
from .calls import Call, Declined, Entries, Laid, Mismatch, broadcast_shape, rule
from .cells import FEW
from .lines import along_lines
from .memory import Shape
from .strides import dense_strides, distinct, inverse, rescaled
from .tensor import is_lazy, readable, value_of
from .values import Value, by_kernel, constant, own, select

# The engine picks an element from a square of this side, which beats whole lines for few elements.
_COST_OF_PICK = 32


def _in_range(call: Call, ids: Tensor, axis: int, wraps: bool = False, of: str = "self") -> Tensor:
    """As int64 from 0. For an id out of range, PyTorch's error comes from a tensor of one line."""
    length = call[of].shape[axis]
    if ids.dtype not in (torch.int32, torch.int64):
        raise Mismatch
    ids, lowest = readable(ids).long(), -length if wraps else 0
    if ids.numel() == 0:
        raise Declined
    low, high = (int(each) for each in ids.aminmax())
    if low < lowest or high >= length:
        bad = int(ids[(ids < lowest) | (ids >= length)][0])
        _complain(call, of, axis, bad)
    return ids.remainder(length) if low < 0 else ids


def _complain(call: Call, of: str, axis: int, bad: int) -> None:
    def one(tensor: Tensor, number: int = 0) -> Tensor:
        return torch.full([1] * tensor.dim(), number, dtype=tensor.dtype, device=tensor.device)

    shape = [length if a == axis else 1 for a, length in enumerate(call[of].shape)]
    changed = {of: one(call[of]).expand(shape).contiguous()}
    for name in {"index", "indices"} & set(call.arguments):
        if isinstance(ids := call[name], Tensor):
            changed[name] = one(ids, bad)
        else:
            numbers = [bad if a == axis else 0 for a in range(len(ids))]
            changed[name] = [
                x if x is None else one(x, n) for x, n in zip(ids, numbers, strict=True)
            ]
    call.mapped(one).where(**changed).run()
    raise Declined


class _Lookup:
    """Ids for some axes, as ids for one axis that stands for those."""

    def __init__(self, shape: Shape, ids: dict[int, Tensor]) -> None:
        self.shape, named = tuple(shape), sorted(ids)
        others = [axis for axis in range(len(shape)) if axis not in ids]
        self.axis = named[0] if named[-1] - named[0] < len(named) else 0
        self.order = others[: self.axis] + named + others[self.axis :]
        self.before = [shape[axis] for axis in others[: self.axis]]
        self.after = [shape[axis] for axis in others[self.axis :]]
        self.length = math.prod(shape[axis] for axis in named)
        batch = broadcast_shape(*(each.shape for each in ids.values()))
        self.result = (*self.before, *batch, *self.after)
        units = dense_strides([shape[axis] for axis in named])
        total: Any = sum(ids[axis] * unit for axis, unit in zip(named, units, strict=True))
        self.ids: Tensor = total.reshape(-1)

    def _with_axis(self, value: Value, length: int) -> Value:
        return value.reshape((*self.before, length, *self.after))

    def read(self, value: Value) -> Value:
        table = self._with_axis(value.permute(self.order), self.length)
        return table.take(self.axis, own(self.ids)).reshape(self.result)

    def write(self, target: Tensor, values: Value, adds: bool) -> Any:
        count, size = math.prod(self.result), target.numel() * target.itemsize
        if broadcast_shape(values.shape, self.result) != self.result:
            raise Mismatch
        values = self._with_axis(values.expand(self.result), len(self.ids))
        if count <= FEW or not (self.before or self.after):
            return self._as_entries(target, values, adds)
        ids, slots = self.ids.unique(return_inverse=True)
        if len(ids) == len(self.ids):
            ids = self.ids
        elif not adds:
            last = slots.new_empty(len(ids)).scatter_(
                0, slots, torch.arange(len(slots), device=ids.device)
            )
            values = values.take(self.axis, own(last))
        elif policy.is_several_times(size, values.nbytes):
            total = torch.zeros(
                (*self.before, len(ids), *self.after), dtype=values.dtype, device=ids.device
            )
            values = own(_add_tiles(total, self.axis, slots, values))
        else:
            raise Declined
        moved = value_of(target).permute(self.order)
        put = self._with_axis(moved, self.length).put(self.axis, ids, values, adds)
        return put.reshape(moved.shape).permute(inverse(self.order))

    def _as_entries(self, target: Tensor, values: Value, adds: bool) -> Entries:
        device, units = target.device, dense_strides(self.shape)
        others = self.order[: self.axis] + self.order[len(self.shape) - len(self.after) :]
        numbers, rest = torch.zeros_like(self.ids), self.ids
        for axis in reversed([axis for axis in self.order if axis not in others]):
            numbers, rest = (
                numbers + rest % self.shape[axis] * units[axis],
                rest // self.shape[axis],
            )
        steps = [torch.arange(self.shape[axis], device=device) * units[axis] for axis in others]
        steps.insert(self.axis, numbers)
        numbers = sum(torch.meshgrid(steps, indexing="ij"))
        given = values.computed().view(-1)
        return _entries(
            target, numbers, adds, lambda old, slots: old.index_put_((slots,), given, adds)
        )


def _entries(target: Tensor, numbers: Tensor, reads: bool, write: Callable[..., Tensor]) -> Entries:
    """`write` is the same write on a vector of just the elements that it touches."""
    numbers, slots = numbers.reshape(-1).unique(return_inverse=True)
    old = (
        value_of(target).at(own(numbers)).computed()
        if reads
        else numbers.to(target.dtype, copy=True)
    )
    return Entries(numbers, write(old, slots), dense_strides(target.shape))


def _as_clone(call: Call, written: Value | Entries) -> Laid | Entries:
    """For the operators that write to a clone, which keeps the order of the axes."""
    like = Call(torch.ops.aten.clone.default, {"self": call["self"]}).miniature()
    strides = rescaled(like.shape, like.stride(), call["self"].shape)
    return (
        Laid(written, strides) if isinstance(written, Value) else written._replace(strides=strides)
    )


def _add_tiles(out: Tensor, axis: int, ids: Tensor, values: Value, alpha: float = 1) -> Tensor:
    def add(part: list[slice], tile: Tensor) -> None:
        places, part[axis] = ids[part[axis]], slice(None)
        out[tuple(part)].index_add_(axis, places, tile, alpha=alpha)

    values.visit_tiles(add)
    return out


def _add_to_plain(call: Call, axis: int, ids: Tensor, values: Value, alpha: float = 1) -> Tensor:
    """As the gradient of a wide lookup is added up."""
    out = call["self"]
    if call.target is None or any(each.overlaps(out) for each in values.inputs):
        out = out.clone()
    shape = [ids.numel() if a == axis else length for a, length in enumerate(out.shape)]
    return _add_tiles(out, axis, ids.reshape(-1), values.reshape(shape), alpha)


def _ids_of(call: Call) -> tuple[Call, dict[int, Tensor]]:
    """With each mask replaced by the ids that it selects."""
    shape, listed = call["self"].shape, []
    for each in call["indices"]:
        if each is None or each.dtype != torch.bool:
            listed.append(each)
        elif each.dim() == 0 or each.shape != shape[len(listed) :][: each.dim()]:
            raise Mismatch
        else:
            listed += each.nonzero().unbind(1)
    if len(listed) > len(shape) or all(each is None for each in listed):
        raise Mismatch
    broadcast_shape(*(each.shape for each in listed if each is not None))
    call = call.where(indices=listed)
    found = {axis: ids for axis, ids in enumerate(listed) if ids is not None}
    return call, {axis: _in_range(call, ids, axis, True) for axis, ids in found.items()}


def _zeros_for(ids: Tensor | None, whole_axis: int = -1) -> Tensor | None:
    if ids is None:
        return None
    shape = [n if axis == whole_axis else min(n, 2) for axis, n in enumerate(ids.shape)]
    return torch.zeros(shape, dtype=ids.dtype, device=ids.device)


@rule("index _unsafe_index")
def _index(call: Call) -> Any:
    table, (first, *others) = call["self"], call["indices"]
    if table.dim() == 1 and is_lazy(first) and not others and first.dtype == torch.int64:
        shape = (*first.shape, 1)
        both = [
            value_of(table).reshape([1] * first.dim() + [len(table)]),
            value_of(first).reshape(shape),
        ]
        found = by_kernel(lambda x, ids: x.view(-1)[ids], both, shape, table.dtype, [first.dim()])
        return found.reshape(first.shape)
    call, ids = _ids_of(call)
    like = call.miniature(indices=[_zeros_for(each) for each in call["indices"]])
    return Laid.like(like, _Lookup(table.shape, ids).read(value_of(table)))


@rule("index_select")
def _index_select(call: Call) -> Value:
    if call["index"].dim() > 1:
        raise Mismatch
    axis = call.axis()
    ids = _in_range(call, call["index"], axis).reshape(-1)
    return _Lookup(call["self"].shape, {axis: ids}).read(value_of(call["self"]))


@rule("embedding")
def _embedding(call: Call) -> Value:
    if call["weight"].dim() != 2:
        raise Mismatch
    ids = _in_range(call, call["indices"], 0, of="weight")
    return _Lookup(call["weight"].shape, {0: ids}).read(value_of(call["weight"]))


@rule("embedding_dense_backward")
def _embedding_gradient(call: Call) -> Tensor:
    sent, ids = call["grad_output"], readable(call["indices"]).reshape(-1).long()
    out = torch.zeros(call["num_weights"], sent.shape[-1], dtype=sent.dtype, device=sent.device)
    _add_tiles(out, 0, ids, value_of(sent).rows())
    if call["padding_idx"] >= 0:
        out[call["padding_idx"]] = 0
    if call["scale_grad_by_freq"]:
        out /= ids.bincount(minlength=len(out)).clamp_(min=1)[:, None]
    return out


@rule("take")
def _take(call: Call) -> Value:
    ids = readable(call["index"])
    if (
        ids.dtype != torch.int64
        or not ((ids >= -call["self"].numel()) & (ids < call["self"].numel())).all()
    ):
        raise Declined
    return value_of(call["self"]).at(own(ids.remainder(call["self"].numel())))


@rule("nonzero")
def _nonzero(call: Call) -> Tensor:
    tensor = call["self"]
    if tensor.dim() == 0:
        raise Declined
    rows, found = value_of(tensor).rows(), [torch.empty(0, dtype=torch.int64, device=tensor.device)]

    def add(place: list[slice], tile: Tensor) -> None:
        row, column = tile.nonzero().unbind(1)
        found.append((row + place[0].start) * rows.shape[1] + column + place[1].start)

    rows.visit_tiles(add)
    numbers = torch.cat(found).sort().values
    units = zip(dense_strides(tensor.shape), tensor.shape, strict=True)
    return torch.stack([numbers // unit % length for unit, length in units]).t()


@rule("masked_select")
def _masked_select(call: Call) -> Any:
    if call["mask"].dtype != torch.bool:
        raise Mismatch
    shape = broadcast_shape(call["self"].shape, call["mask"].shape)
    if not shape:
        raise Declined
    ids = call["mask"].expand(shape).nonzero().unbind(1)
    return _Lookup(shape, dict(enumerate(ids))).read(value_of(call["self"]).expand(shape))


@rule("index_put _index_put_impl _unsafe_index_put")
def _index_put(call: Call) -> Any:
    target, values, adds = call["self"], call["values"], call["accumulate"]
    if values.dtype != target.dtype:
        raise Mismatch
    mask, *others = call["indices"] or [None]
    is_mask = mask is not None and mask.dtype == torch.bool and not others
    if is_mask and not adds and values.numel() == 1 and mask.shape == target.shape[: mask.dim()]:
        whole = mask.reshape(*mask.shape, *[1] * (target.dim() - mask.dim()))
        number = constant((), readable(values).item(), target.dtype, target.device)
        return _as_clone(call, select(value_of(whole), number, value_of(target)))
    ids = _ids_of(call)[1]
    lookup = _Lookup(target.shape, ids)
    if is_lazy(target):
        return _as_clone(call, lookup.write(target, value_of(values.to(target.device)), adds))
    if not adds or len(ids) > 1 or values.shape != lookup.result:
        raise Declined
    return _add_to_plain(call, lookup.axis, lookup.ids, value_of(values))


@rule("index_add index_copy index_fill")
def _write_along(call: Call) -> Any:
    target, axis, adds = call["self"], call.axis(), call.name == "index_add"
    if call["index"].dim() > 1 or (call["index"].dtype != torch.int64 and not adds):
        raise Mismatch
    ids = _in_range(call, call["index"], axis, call.name == "index_fill").reshape(-1)
    lookup, source = _Lookup(target.shape, {axis: ids}), call["source"]
    if source is None:
        source = torch.empty((), dtype=target.dtype, device=target.device).fill_(call["value"])
    elif source.shape != lookup.result or source.dtype != target.dtype:
        raise Mismatch
    alpha = call["alpha"] if adds else 1
    if is_lazy(target):
        written = lookup.write(target, value_of(source if alpha == 1 else source * alpha), adds)
        return _as_clone(call, written) if call.name == "index_fill" else written
    if not adds:
        raise Declined
    return _add_to_plain(call, axis, ids, value_of(source), alpha)


def _numbers_along(call: Call) -> Tensor | None:
    """Of the elements that gather or scatter names, unless whole lines would be cheaper."""
    tensor, index, axis = call["self"], call["index"], call.axis()
    others = [a for a in range(tensor.dim()) if a != axis]
    if index.dim() != tensor.dim() or any(index.shape[a] > tensor.shape[a] for a in others):
        raise Mismatch
    is_many = index.numel() > FEW and index.numel() * _COST_OF_PICK > tensor.numel()
    if is_lazy(index) or is_many or not is_lazy(tensor):
        return None
    units = dense_strides(tensor.shape)
    numbers = _in_range(call, index, axis) * units[axis]
    for a in others:
        steps = torch.arange(index.shape[a], device=index.device) * units[a]
        numbers = numbers + steps.view(-1, *[1] * (index.dim() - a - 1))
    return numbers


def _by_lines(call: Call) -> Any:
    if not is_lazy(call["index"]):
        _in_range(call, distinct(call["index"]), call.axis())
    return along_lines(call, [call.axis()], index=_zeros_for(call["index"], call.axis()))


@rule("gather")
def _gather(call: Call) -> Any:
    numbers = _numbers_along(call)
    return _by_lines(call) if numbers is None else value_of(call["self"]).at(own(numbers))


@rule("scatter scatter_add scatter_reduce")
def _scatter(call: Call) -> Any:
    if (numbers := _numbers_along(call)) is None:
        return _by_lines(call)
    given = {}
    if (source := call["src"]) is not None:
        if source.dim() != numbers.dim() or any(map(int.__lt__, source.shape, numbers.shape)):
            raise Mismatch
        given["src"] = readable(source[tuple(map(slice, numbers.shape))]).reshape(-1)
    reads = call.name != "scatter" or call["reduce"] is not None
    return _entries(
        call["self"],
        numbers,
        reads,
        lambda old, slots: call.where(self=old, dim=0, index=slots, **given).run(),
    )
