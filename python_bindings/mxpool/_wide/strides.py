"""Arithmetic on shapes and strides."""

import math
from collections.abc import Sequence

from torch import Tensor

from .memory import Shape


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory. Those of length 1 stay where they are."""
    long = iter(sorted((a for a, n in enumerate(shape) if n != 1), key=lambda a: -strides[a]))
    return [axis if length == 1 else next(long) for axis, length in enumerate(shape)]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def rescaled(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]) -> Shape:
    """Dense strides for another shape, with the axes in the same order. A stride of 0 stays."""
    moving = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis] > 0]

    def of(axis: int) -> int:
        def is_inside(other: int) -> bool:
            is_tied = strides[other] == strides[axis] and other > axis and axis in moving
            return strides[other] < strides[axis] or is_tied

        return math.prod(new_shape[other] for other in moving if is_inside(other))

    return tuple(of(axis) if strides[axis] > 0 else 0 for axis in range(len(shape)))


def distinct_shape(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    return tuple(n if stride else min(n, 1) for n, stride in zip(shape, strides, strict=True))


def distinct(tensor: Tensor) -> Tensor:
    """Without the repeats of an expanded axis."""
    return tensor.as_strided(distinct_shape(tensor.shape, tensor.stride()), tensor.stride())


def is_dense(tensor: Tensor) -> bool:
    order = memory_order(tensor.shape, tensor.stride())
    shape = [tensor.shape[axis] for axis in order]
    pairs = zip(order, dense_strides(shape), strict=True)
    return all(tensor.stride(axis) == stride for axis, stride in pairs if tensor.shape[axis] > 1)
