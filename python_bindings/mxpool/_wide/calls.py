"""A call of an ATen operator as the rules see it, and the table of those rules."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .memory import CODES
from .strides import distinct_shape, rescaled
from .values import Value


class Declined(Exception):
    """The rule does not serve this call, so its operands are stored."""


class Mismatch(Declined):
    """The arguments seem wrong, so PyTorch may have an error for them."""


class Laid(NamedTuple):
    """A result that is not contiguous."""

    value: Value
    strides: Sequence[int]

    @staticmethod
    def like(miniature: Tensor, value: Value) -> "Laid":
        strides = rescaled(miniature.shape, miniature.stride(), value.shape)
        return Laid(value.to(miniature.dtype), strides)


class Entries(NamedTuple):
    """`self` with a few elements replaced, by their rising numbers in row-major order."""

    numbers: Tensor
    values: Tensor
    strides: Sequence[int]


def tensors_in(argument: Any) -> Iterator[Tensor]:
    for each in argument if isinstance(argument, list | tuple) else [argument]:
        if isinstance(each, Tensor):
            yield each


def map_tensors(function: Callable[[Tensor], Any], argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [function(each) if isinstance(each, Tensor) else each for each in argument]
    return function(argument) if isinstance(argument, Tensor) else argument


def _small(tensor: Tensor, whole_axes: Sequence[int]) -> Tensor:
    shape = [n if axis in whole_axes else min(n, 2) for axis, n in enumerate(tensor.shape)]
    strides = rescaled(tensor.shape, tensor.stride(), shape)
    once = distinct_shape(shape, strides)
    memory = torch.empty_strided(once, strides, dtype=tensor.dtype, device=tensor.device)
    return memory.fill_(1).as_strided(shape, strides)


class Call:
    """The arguments go by the names in the operator's schema, with the defaults left out."""

    def __init__(self, op: Any, arguments: dict[str, Any]) -> None:
        self.op, self.arguments = op, arguments
        self.name: str = op.overloadpacket.__name__
        self.target: Tensor | None = None  # a plain tensor that `self` may be changed into

    @staticmethod
    def of(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> "Call":
        return Call(op, dict(zip(_schema(op), args, strict=False)) | kwargs)

    def __getitem__(self, name: str) -> Any:
        """None for an argument that this overload lacks."""
        if name in self.arguments:
            return self.arguments[name]
        return getattr(_schema(self.op).get(name), "default_value", None)

    def tensors(self) -> list[Tensor]:
        return [each for argument in self.arguments.values() for each in tensors_in(argument)]

    def where(self, /, **changed: Any) -> "Call":
        return Call(self.op, self.arguments | changed)

    def mapped(self, function: Callable[[Tensor], Any]) -> "Call":
        return Call(self.op, {k: map_tensors(function, v) for k, v in self.arguments.items()})

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        kwargs, args = dict(self.arguments), []
        for name, argument in _schema(self.op).items():
            if argument.kwarg_only or name not in kwargs:
                break
            args.append(kwargs.pop(name))
        return args, kwargs

    def run(self) -> Any:
        args, kwargs = self.split()
        return self.op(*args, **kwargs)

    def miniature(self, whole_axes: Sequence[int] = (), /, **changed: Any) -> Any:
        """The result for ones, with every axis cut to two. It has the real dtype and order of axes.

        PyTorch's meta kernels would tell too, but take seconds to import, and have other errors.
        """
        try:
            result = self.mapped(lambda each: _small(each, whole_axes)).where(**changed).run()
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise Mismatch from error
        if any(each.dtype not in CODES for each in tensors_in(result)):
            raise Declined
        return result

    def axis(self, name: str = "dim", of: str = "self") -> int:
        rank = self[of].dim()
        if not -rank <= self[name] < rank:
            raise Mismatch
        return int(self[name] % rank)

    def axes(self) -> list[int]:
        """Those of a reduction, once the miniature has checked them."""
        named, rank = self["dim"], self["self"].dim()
        named = [named] if isinstance(named, int) else named or range(rank)
        return sorted(axis % rank for axis in named)


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    lengths = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        found = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(found) > 1:
            raise Mismatch
        lengths.append(found.pop() if found else 1)
    return tuple(lengths)


@functools.cache
def _schema(op: Any) -> dict[str, Any]:
    return {argument.name: argument for argument in op._schema.arguments}


@functools.cache
def written_by(op: Any) -> list[str]:
    return [
        name for name, each in _schema(op).items() if each.alias_info and each.alias_info.is_write
    ]


@functools.cache
def functional_form(op: Any) -> Any:
    """The overload that returns what this one writes in place or to `out`, or None."""

    def inputs(of: Any) -> list[tuple[str, str]]:
        return [(name, str(each.type)) for name, each in _schema(of).items() if not each.is_out]

    packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
    for name in packet.overloads() if packet else ():
        other = getattr(packet, name)
        if not written_by(other) and inputs(other) == inputs(op):
            return other
    return None


Rule = Callable[[Call], Any]
# By the name of an operator's functional form. A rule gives a Value, a Laid, Entries or a tensor,
# or a tuple of them.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(" ".join(names).split(), function))
        return function

    return enter
