"""A graph node's values for all (row, item) pairs. The two sides stay apart while they can."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ... import nd
from ...nd import NDArray

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Single:
    """A value that depends on only the rows or only the items, with an entry per row or item."""

    shape: Shape  # of one pair's value, here and below
    array: NDArray
    is_items: bool

    def flat(self) -> NDArray:
        dense = self.array.tostype("default") if self.array.stype != "default" else self.array
        return dense.reshape(len(dense), math.prod(self.shape))


@dataclass(frozen=True)
class Times:
    """A row's vector times an item's, element by element."""

    shape: Shape
    rows: NDArray
    items: NDArray


@dataclass(frozen=True)
class Joined:
    """A concatenation of vectors."""

    shape: Shape
    parts: tuple["Value", ...]


@dataclass(frozen=True)
class Total:
    """A sum of grids (see Grid), and of values that depend on one side."""

    shape: Shape
    grids: tuple[NDArray, ...] = ()
    singles: tuple[Single, ...] = ()


Value: TypeAlias = Single | Times | Joined | Total


def reshaped(value: Value, shape: Shape) -> Value:
    if isinstance(value, Single) and shape != value.shape:
        return Single(shape, value.flat().reshape(len(value.array), *shape), value.is_items)
    return replace(value, shape=shape)


@dataclass(frozen=True)
class Grid:
    """Builds lazy arrays of shape (rows, items, values).

    With one value per pair the third axis is left out, so that top-k recognises a plain product.
    """

    rows: int
    items: int
    stand_ins: Sequence[NDArray] | None = None  # for `met`, with the rows of the grid's items
    met: list[NDArray] = field(default_factory=list)  # the items' arrays that have met the rows

    def _meet(self, items: NDArray) -> NDArray:
        """Every array of the items enters the grid here, in an order that the graph decides."""
        self.met.append(items)
        return items if self.stand_ins is None else self.stand_ins[len(self.met) - 1]

    def shape_for(self, shape: Shape) -> Shape:
        size = math.prod(shape)
        return (self.rows, self.items) if size == 1 else (self.rows, self.items, size)

    def _spread(self, flat: NDArray, is_items: bool) -> NDArray:
        """Reshapes one side's values so that they broadcast over the other side."""
        flat, sides = (self._meet(flat), (1, self.items)) if is_items else (flat, (self.rows, 1))
        return flat.reshape(*sides, *self.shape_for(flat.shape[1:])[2:])

    def of(self, value: Value) -> NDArray:
        shape = self.shape_for(value.shape)
        if isinstance(value, Single):
            result = self._spread(value.flat(), value.is_items)
        elif isinstance(value, Times):
            sides = self._spread(value.rows, False), self._spread(value.items, True)
            result = nd.broadcast_mul(*sides)
        elif isinstance(value, Joined):
            parts = (self.of(part).reshape(self.rows, self.items, -1) for part in value.parts)
            result = nd.concat(*parts, dim=2).reshape(shape)
        else:
            terms = list(value.grids)
            for is_items in (True, False):  # items first, so their term becomes a product's bias
                if own := [each.flat() for each in value.singles if each.is_items == is_items]:
                    terms.append(self._spread(functools.reduce(nd.elemwise_add, own), is_items))
            result = functools.reduce(nd.broadcast_add, terms)
        return result if result.shape == shape else result.broadcast_to(shape)

    def total(self, shape: Shape, terms: list[Value]) -> Total:
        grids: list[NDArray] = []
        singles: list[Single] = []
        for term in terms:
            if isinstance(term, Total):
                grids, singles = grids + list(term.grids), singles + list(term.singles)
            elif isinstance(term, Single):
                singles.append(term)
            else:
                grids.append(self.of(term))
        return Total(shape, tuple(grids), tuple(singles))

    def for_each_row(self, constant: NDArray, shape: Shape) -> Single:
        spread = constant.reshape(1, constant.size).broadcast_to((self.rows, math.prod(shape)))
        return Single(shape, spread.reshape(self.rows, *shape), False)

    def layer(self, value: Value, weight: NDArray, bias: NDArray | None = None) -> Value:
        shape, terms = (len(weight),), list[Value]()

        def multiplied(data: NDArray) -> NDArray:
            return nd.FullyConnected(data, weight, bias, len(weight), bias is None, False)

        if isinstance(value, Single):
            return Single(shape, multiplied(value.flat()), value.is_items)
        if isinstance(value, Joined):
            first = 0
            for part in value.parts:
                end = first + math.prod(part.shape)
                terms.append(self.layer(part, weight[:, first:end].copy()))
                first = end
        elif isinstance(value, Times) and len(weight) == 1:
            terms.append(self.dot(shape, nd.broadcast_mul(value.rows, weight), value.items))
        else:
            product = multiplied(self.of(value).reshape(self.rows, self.items, weight.shape[1]))
            return Total(shape, (product.reshape(self.shape_for(shape)),))
        if bias is not None:
            terms.append(self.for_each_row(bias, shape))
        return self.total(shape, terms)

    def dot(self, shape: Shape, rows: NDArray, items: NDArray) -> Total:
        return Total(shape, (nd.dot(rows, self._meet(items), transpose_b=True),))
