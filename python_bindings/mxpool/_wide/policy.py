"""Which tensors are wide. That depends on shapes and the budget, and never on free memory."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import torch

from .memory import context_of, nodes

SHARE_OF_BUDGET = 8
SEVERAL = 2
# The engine's limit is 256, and a read adds some steps of its own.
MOST_DEPTH = 160
_MOST_SHAPES = 4096

_lazy_shapes: collections.OrderedDict[tuple[int, ...], None] = collections.OrderedDict()


def is_large(size: int, device: Any) -> bool:
    return bool(size * SHARE_OF_BUDGET > nodes.budget(context_of(device)))


def is_several_times(size: int, of_inputs: int) -> bool:
    return size > SEVERAL * of_inputs


def is_wide(size: int, of_inputs: int, device: Any, is_product: bool) -> bool:
    """A product, or what the whole budget could never hold, need only be larger than its inputs."""
    if not is_large(size, device):
        return False
    if is_several_times(size, of_inputs):
        return True
    return size > of_inputs and (is_product or size > nodes.budget(context_of(device)))


def _lengths(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(length for length in shape if length != 1))


def note_lazy(shape: Sequence[int]) -> None:
    for each in (_lengths(shape), (math.prod(shape),)):
        _lazy_shapes.pop(each, None)
        _lazy_shapes[each] = None
    while len(_lazy_shapes) > _MOST_SHAPES:
        _lazy_shapes.popitem(last=False)


def was_lazy(shape: Sequence[int]) -> bool:
    return _lengths(shape) in _lazy_shapes


def is_plain_gradient(shape: Sequence[int]) -> bool:
    """A backward pass gives a lazy gradient only to a lazy tensor, and never to a parameter."""
    return torch._C._current_graph_task_id() != -1 and not was_lazy(shape)
