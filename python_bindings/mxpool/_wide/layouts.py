"""A view's sizes, strides and offset as reshapes, slices and transposes of what it views.

So no view operator needs a rule: PyTorch works out the strides, and they are read here.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .memory import Shape
from .strides import distinct_shape, inverse, memory_order, rescaled
from .values import Range, Value, concatenate, constant, iota


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> "Layout":
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def last(self) -> int:
        return self.offset + sum((length - 1) * stride for length, stride in self.moving())

    def moving(self) -> list[tuple[int, int]]:
        """The lengths and strides of the axes that move through memory, from the innermost."""
        axes = zip(self.shape, self.strides, strict=True)
        return sorted(((n, stride) for n, stride in axes if n > 1 and stride), key=lambda a: a[1])

    def distinct(self) -> "Layout":
        return self._replace(shape=distinct_shape(self.shape, self.strides))

    def packed_strides(self) -> Shape:
        """For a copy without gaps."""
        return rescaled(self.shape, self.strides, self.shape)

    def may_meet(self, other: "Layout") -> bool:
        return self.offset <= other.last and other.offset <= self.last

    def may_repeat(self) -> bool:
        """Whether moving axes may reach one element twice."""
        reach = 0
        for length, stride in self.moving():
            if stride <= reach:
                return True
            reach += (length - 1) * stride
        return False

    def places(self, numbers: Tensor) -> Tensor:
        """Where in memory the elements lie that have these numbers in row-major order."""
        places = torch.full_like(numbers, self.offset)
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            places += numbers % length * stride
            numbers = numbers // length
        return places

    def within(self, outer: "Layout") -> "Layout":
        """This view of `outer`, for a copy of `outer` without gaps."""
        axes = outer.moving()
        units = [1, *itertools.accumulate((length for length, _ in axes), int.__mul__)]

        def packed(place: int) -> int:
            rest, total = place - outer.offset, 0
            for (_, stride), unit in zip(axes[::-1], units[-2::-1], strict=True):
                index, rest = divmod(rest, stride)
                total += index * unit
            return total

        first = packed(self.offset)
        strides = (
            packed(self.offset + stride) - first if length > 1 else packed_stride
            for length, stride, packed_stride in zip(*self[:2], self.packed_strides(), strict=True)
        )
        return Layout(self.shape, tuple(strides), first)


def _runs(layout: Layout, cuts: list[int]) -> list[tuple[int, int]]:
    """The moving axes, joined where they follow each other, and then split at the cuts."""
    joined: list[tuple[int, int]] = []
    for length, stride in layout.moving():
        if joined and math.prod(joined[-1]) == stride:
            joined[-1] = joined[-1][0] * length, joined[-1][1]
        else:
            joined.append((length, stride))
    runs = []
    for length, stride in joined:
        for cut in cuts:
            is_inside = stride < cut < length * stride and layout.offset % cut < stride
            if is_inside and cut % stride == 0 and length * stride % cut == 0:
                runs.append((cut // stride, stride))
                length, stride = length * stride // cut, cut
        runs.append((length, stride))
    return runs


def _frame(layout: Layout, shape: Shape) -> tuple[Shape, list[Range]] | None:
    """A shape for the memory in which the layout is a slice. It stays as near `shape` as it can."""
    cuts = sorted({math.prod(shape[axis:]) for axis in range(len(shape) + 1)})
    runs, unit = _runs(layout, cuts), 1
    lengths: list[int] = []
    ranges: list[Range] = []

    def add_axis(end: int, count: int, stride: int) -> None:
        nonlocal unit
        lengths.insert(0, end // unit)
        ranges.insert(0, (layout.offset % end // unit, stride // unit, count))
        unit = end

    for number in range(len(runs) + 1):
        common = math.gcd(cuts[-1], *(stride for _, stride in runs[number:]))
        for cut in cuts:
            if cut > unit and cut % unit == 0 and common % cut == 0:
                add_axis(cut, 1, unit)
        if number == len(runs):
            break
        count, stride = runs[number]
        outer = math.gcd(cuts[-1], *(stride for _, stride in runs[number + 1 :]))
        ends = (end for end in (*cuts, outer) if outer % end == 0 and end % unit == 0)
        end = next((e for e in ends if layout.offset % e + (count - 1) * stride < e), None)
        # Steps across the rows of `shape`, as along a diagonal, are better taken as places.
        if end is None or (stride > unit and any(unit < cut < end for cut in cuts)):
            return None
        add_axis(end, count, stride)
    if lengths != [length for length in shape if length != 1]:
        return tuple(lengths), ranges
    return shape, [(0, 1, 1) if length == 1 else ranges.pop(0) for length in shape]


def view_of(memory: Value, layout: Layout) -> Value:
    if layout.numel == 0:
        return constant(layout.shape, 0, memory.dtype, memory.device)
    once = layout.distinct()
    if (frame := _frame(once, memory.shape)) is None:
        places = constant((), once.offset, torch.int64, memory.device)
        for axis, (length, stride) in enumerate(zip(once.shape, once.strides, strict=True)):
            along = (length, *[1] * (len(once.shape) - axis - 1))
            places = places + (iota(length, memory.device) * stride).reshape(along)
        return memory.at(places).expand(layout.shape)
    order = memory_order(once.shape, once.strides)
    part = memory.reshape(frame[0]).sliced(frame[1]).reshape([once.shape[a] for a in order])
    return part.permute(inverse(order)).expand(layout.shape)


def _with_part(whole: Value, ranges: list[Range], part: Value, axis: int = 0) -> Value:
    if axis == whole.ndim:
        return part
    start, step, count = ranges[axis]
    inner = _with_part(whole.narrow(axis, start, count, step), ranges, part, axis + 1)
    if step > 1 and count > 1:
        return whole.put(axis, torch.arange(count, device=whole.device) * step + start, inner)
    after = whole.narrow(axis, start + count, whole.shape[axis] - start - count)
    return concatenate([whole.narrow(axis, 0, start), inner, after], axis)


def written(memory: Value, layout: Layout, value: Value) -> Value | None:
    """The memory once `value` is written to a view without repeats, if that view is a slice."""
    if (frame := _frame(layout, memory.shape)) is None:
        return None
    value = value.permute(memory_order(layout.shape, layout.strides))
    if layout.numel == memory.numel:
        return value
    shape, ranges = frame
    return _with_part(memory.reshape(shape), ranges, value.reshape([n for *_, n in ranges]))
