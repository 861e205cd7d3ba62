"""The engine's expressions, with PyTorch's dtypes and with what they read."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from . import policy
from .inputs import Input, has_room
from .memory import CODES, DTYPES, Shape, allocate, borrowed, context_of, device_of, nodes
from .strides import dense_strides, distinct, inverse, memory_order

_REDUCTIONS = ("sum", "max", "min", "argmax", "argmin")
_BY_TILES = {
    **dict.fromkeys(("sum", "mean"), (torch.sum, torch.add)),
    "max": (torch.amax, torch.maximum),
    "min": (torch.amin, torch.minimum),
}
_Visitor = Callable[[list[slice], Tensor], object]
Range = tuple[int, int, int]  # start, step, count


def _built(function: Any, *arguments: Any) -> "Value":
    values = [
        each for given in arguments for each in (given if isinstance(given, list) else [given])
    ]
    held = frozenset().union(*(each.held for each in values if isinstance(each, Value)))
    return Value(function(*map(_bare, arguments)), held)


def _bare(argument: Any) -> Any:
    if isinstance(argument, list):
        return [each.node for each in argument]
    return argument.node if isinstance(argument, Value) else argument


def _operator(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: apply(name, b, a) if is_reflected else apply(name, a, b)


class _Lines(NamedTuple):
    """Marks an expression in which a step computes only whole lines of this length."""

    length: int


class _Shortcut(NamedTuple):
    """A spare copy of a node's values. They have the bits that computing it again would give."""

    node: Any
    spare: Any


class Value:
    """Immutable. `held` has the inputs of its placeholders, and whatever else must outlive it."""

    def __init__(self, node: Any, held: Iterable[Any] = ()) -> None:
        self.node, self.held = node, frozenset(held)
        self.shape: Shape = node.shape
        self.dtype: Any = DTYPES[node.dtype]
        self.ndim, self.numel = len(self.shape), math.prod(self.shape)
        self.nbytes: int = self.numel * self.dtype.itemsize

    @property
    def device(self) -> Any:
        return device_of(self.node.context)

    @property
    def inputs(self) -> list[Input]:
        return [each for each in self.held if isinstance(each, Input)]

    __add__, __radd__ = _operator("add"), _operator("add")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def to(self, dtype: Any) -> "Value":
        return self if dtype == self.dtype else _built(nodes.cast, self, CODES[dtype])

    def widened(self) -> "Value":
        """In the dtype that PyTorch computes these floats in."""
        return self.to(torch.promote_types(self.dtype, torch.float32))

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else _built(nodes.reshape, self, tuple(shape))

    def unreshaped(self) -> "Value":
        return _built(nodes.unreshaped, self)

    def rows(self) -> "Value":
        return self.reshape((math.prod(self.shape[:-1]), math.prod(self.shape[-1:])))

    def permute(self, order: Sequence[int]) -> "Value":
        return _built(nodes.transpose, self, tuple(order))

    def move(self, source: int, target: int) -> "Value":
        order = list(range(self.ndim))
        order.insert(target % self.ndim, order.pop(source))
        return self.permute(order)

    def expand(self, shape: Sequence[int]) -> "Value":
        return _built(nodes.broadcast, self, tuple(shape))

    def sliced(self, ranges: Sequence[Range]) -> "Value":
        return _built(nodes.slice, self, tuple(ranges))

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> "Value":
        ranges = [(0, 1, length) for length in self.shape]
        ranges[axis] = start, step, count
        return self.sliced(ranges)

    def take(self, axis: int, ids: "Value") -> "Value":
        """The ids are int64, and in range."""
        return _built(nodes.take, self, axis, ids)

    def at(self, places: "Value") -> "Value":
        """The elements at these places in row-major order."""
        return self.reshape((self.numel,)).take(0, places)

    def patch(self, places: Tensor, values: Tensor) -> "Value":
        """The places rise, and nobody else has either tensor."""
        matrix = self.unreshaped().rows()
        return _built(nodes.patch, matrix, own(places), own(values)).reshape(self.shape)

    def put(self, axis: int, ids: Tensor, values: "Value", adds: bool = False) -> "Value":
        """With other values at some distinct indices of an axis."""
        slots = ids.new_full((self.shape[axis],), -1)
        slots[ids] = torch.arange(len(ids), device=ids.device)
        is_put = own(slots >= 0).reshape((len(slots), *[1] * (self.ndim - axis - 1)))
        spread = values.take(axis, own(slots.clamp(min=0)))
        return select(is_put, self + spread if adds else spread, self)

    def reduce(self, name: str, axes: Sequence[int]) -> "Value":
        """The axes stay, and narrow dtypes are widened."""
        axis = self._axis_of_lines()
        if axis is not None and name in ("sum", "mean", "max", "min") and list(axes) != [axis]:
            if axis in axes:
                return self.reduce(name, [axis]).reduce(name, [a for a in axes if a != axis])
            count = math.prod(self.shape[a] for a in axes)
            if not policy.is_large(self.numel // count * 8, self.device):
                return self._reduced_by_tiles(name, axes, axis)
        if name == "mean":
            return _built(nodes.mean, self, tuple(axes))
        return _built(nodes.reduce, _REDUCTIONS.index(name), self, tuple(axes))

    def _axis_of_lines(self) -> int | None:
        """The planner's tiles may cut across such lines, and each tile would compute them all."""
        lengths = {each.length for each in self.held if isinstance(each, _Lines)} - {1}
        if not lengths or not policy.is_large(self.nbytes, self.device):
            return None
        axes = [axis for axis in reversed(range(self.ndim)) if self.shape[axis] in lengths]
        return min(axes, key=lambda axis: nodes.scratch_for_line(self.node, axis), default=None)

    def _reduced_by_tiles(self, name: str, axes: Sequence[int], along: int) -> "Value":
        dtype = torch.float64 if self.dtype.is_floating_point else torch.int64
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape)]
        totals = torch.zeros(shape, dtype=dtype, device=self.device)
        is_begun = torch.zeros_like(totals, dtype=torch.bool)
        reduce, merge = _BY_TILES[name]

        def add(place: list[Any], tile: Tensor) -> None:
            part = tuple(slice(None) if axis in axes else at for axis, at in enumerate(place))
            found = reduce(tile.to(dtype), tuple(axes), keepdim=True)
            totals[part] = torch.where(is_begun[part], merge(totals[part], found), found)
            is_begun[part] = True

        self.visit_tiles(add, along)
        return own(totals / (self.numel // totals.numel()) if name == "mean" else totals)

    def softmax_sums(self) -> "Value":
        return _built(nodes.softmax_sums, self)

    def softmax(self, sums: "Value", takes_log: bool) -> "Value":
        return _built(nodes.softmax, self, sums, takes_log)

    def sorted(self, descending: bool, gives_indices: bool) -> "Value":
        value = _built(nodes.sort, self, descending, gives_indices)
        return Value(value.node, [*value.held, _Lines(self.shape[-1])])

    def times(self, other: "Value", bias: "Value | None" = None) -> "Value":
        return _built(nodes.product, self, other, [] if bias is None else [bias])

    def bound(self) -> Any:
        """The expression over its inputs' values, to be read at once."""
        known = {each.node: each.values() for each in self.inputs}
        for each in self.held:
            if isinstance(each, _Shortcut) and (values := each.spare.get()):
                known[each.node] = values
        return nodes.bound(self.node, list(known), list(known.values()))

    def with_spare_copy(self) -> "Value":
        """If there is room for one."""
        spare = nodes.spare_copy(self.bound()) if has_room(self.nbytes, self.node.context) else None
        others = [each for each in self.held if not isinstance(each, _Shortcut)]
        return Value(self.node, [*others, _Shortcut(self.node, spare)]) if spare else self

    def write_to(self, out: Tensor) -> Tensor:
        """`out` is dense, in any order of its axes."""
        order, axis = memory_order(out.shape, out.stride()), self._axis_of_lines()
        if axis is not None and axis != order[-1]:
            self.visit_tiles(lambda place, tile: out[tuple(place)].copy_(tile), axis)
        elif self.numel > 0:
            memory = borrowed(out.permute(order))
            nodes.write(self.permute(order).bound(), memory)
        return out

    def computed(self, strides: Sequence[int] | None = None) -> Tensor:
        strides = dense_strides(self.shape) if strides is None else strides
        return self.write_to(allocate(self.shape, strides, self.dtype, self.device))

    def settled(self) -> "Value":
        """Computed once, unless it is large."""
        return self if policy.is_large(self.nbytes, self.device) else own(self.computed())

    def visit_tiles(self, visit: _Visitor, along: int = -1) -> None:
        """Gives each tile's place and its values, which last only for the call.

        The tiles of some lines along an axis come together.
        """

        def lend(starts: list[int], capsule: Any) -> None:
            tile = torch.from_dlpack(capsule).movedim(-1, along)
            starts.insert(along % self.ndim, starts.pop())
            visit([slice(at, at + n) for at, n in zip(starts, tile.shape, strict=True)], tile)
            _finish_with(tile)

        nodes.visit_tiles(self.move(along, -1).bound(), lend)


def of_plain(tensor: Tensor, is_own: bool = False) -> Value:
    once = distinct(tensor)
    order = memory_order(once.shape, once.stride())
    memory = once.permute(order)
    if not memory.is_contiguous():
        memory, is_own = memory.contiguous(), True
    source = Input(memory, is_own)
    return Value(source.node, [source]).permute(inverse(order)).expand(tensor.shape)


def own(tensor: Tensor) -> Value:
    """Of a tensor that nobody will write to."""
    return of_plain(tensor, True)


def constant(shape: Sequence[int], number: float, dtype: Any, device: Any) -> Value:
    """`number` is one that the dtype holds."""
    number = int(number) if isinstance(number, bool) else number
    return Value(nodes.constant(tuple(shape), CODES[dtype], context_of(device), number))


def iota(length: int, device: Any) -> Value:
    return Value(nodes.iota(length, context_of(device)))


def apply(name: str, a: Value | float, b: Value | float = 0) -> Value:
    """A function of the engine's table, over one dtype. A test gives 0 or 1 in that dtype."""
    return _built(nodes.map, _core.functions[name], a, b)


def select(condition: Value, chosen: Value, other: Value) -> Value:
    return _built(nodes.select, condition, chosen, other)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return _built(nodes.concatenate, [part for part in parts if part.numel > 0], axis)


_kernels: "weakref.WeakValueDictionary[int, Callable[..., Tensor]]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def by_kernel(
    kernel: Callable[..., Tensor],
    operands: Sequence[Value],
    shape: Sequence[int],
    dtype: Any,
    whole_axes: Sequence[int] = (),
) -> Value:
    """PyTorch's own kernel, run on tiles. The operands have the result's rank, and broadcast."""
    _kernels[number := next(_numbers)] = kernel
    mask = sum(1 << axis for axis in set(whole_axes))
    value = _built(nodes.foreign, number, list(operands), tuple(shape), CODES[dtype], mask)
    return Value(value.node, [*value.held, kernel, *(_Lines(shape[a]) for a in whole_axes)])


def _finish_with(tile: Tensor) -> None:
    if tile.is_cuda:
        torch.cuda.current_stream(tile.device).synchronize()


def _run_kernel(number: int, capsules: list[Any]) -> None:
    *tiles, out = map(torch.from_dlpack, capsules)
    _finish_with(out.copy_(_kernels[number](*tiles).reshape(out.shape)))


nodes.set_foreign_runner(_run_kernel)
