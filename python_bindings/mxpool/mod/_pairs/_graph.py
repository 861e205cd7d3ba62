"""Runs a graph node by node. A rule keeps the two sides apart, and a node without one is run on
every pair, which is lazy too."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core, autograd, nd
from ..._dtypes import dtype_code
from ..._errors import InvalidValueError
from ..._registry import operator
from ...nd import NDArray
from ...sym import Symbol
from ...sym._runner import Ids, Runner
from .._executor import Executor
from ._values import Grid, Joined, Shape, Single, Times, Total, Value, reshaped

# Parameters, and what is made of them alone, are plain arrays.
Operand = Value | NDArray

_ADD, _MULTIPLY = _core.functions["add"], _core.functions["multiply"]


class _Node:
    """One operator, as a graph of its own."""

    def __init__(self, output: _core.Output, ids: Ids) -> None:
        self.operator, self.name = output.operator, output.node_name
        self.traits = operator(self.operator)
        names = [f"{self.name}'s input {place}" for place in range(len(output.inputs))]
        variables = [_core.variable(name, {})[0] for name in names]
        symbol = _core.compose(self.operator, self.name, output.attributes, variables)
        self._symbol = [symbol[output.index]]
        self._runner = Runner(self._symbol, ids)
        self._names = sorted(self._runner.inputs, key=names.index)
        self.inputs = [output.inputs[names.index(name)] for name in self._names]

    def run(self, arrays: Sequence[NDArray]) -> NDArray:
        return self._runner.run(dict(zip(self._names, arrays, strict=True)))[0]

    def shape_for(self, operands: Sequence[Operand], batch: int) -> Shape:
        """Of one pair's result."""
        shapes, dtypes = {}, {}
        for name, each in zip(self._names, operands, strict=True):
            shapes[name] = each.shape if isinstance(each, NDArray) else (batch, *each.shape)
            dtypes[name] = dtype_code(_dtype_of(each))
        (shape,), _ = _core.infer_run(self._symbol, shapes, dtypes)
        if not shape or shape[0] != batch:
            raise InvalidValueError(
                f"'{self.name}' gives shape {tuple(shape or ())} for {batch} pairs, "
                "so the graph does not score each pair on its own"
            )
        return tuple(shape[1:])


def _dtype_of(value: Operand) -> Any:
    if isinstance(value, Joined):
        return _dtype_of(value.parts[0])
    if isinstance(value, Total):
        return _dtype_of(value.grids[0] if value.grids else value.singles[0])
    if isinstance(value, NDArray):
        return value.dtype
    return (value.rows if isinstance(value, Times) else value.array).dtype


def _two_sides(operands: Sequence[Operand]) -> tuple[NDArray, NDArray] | None:
    """The rows' and the items', if the operands are one of each, and equally long."""
    sides = {each.is_items: each.flat() for each in operands if isinstance(each, Single)}
    if len(operands) != 2 or len(sides) != 2 or sides[False].shape[1] != sides[True].shape[1]:
        return None
    return sides[False], sides[True]


class _Walk:
    def __init__(
        self, known: dict[str, Operand], grid: Grid, batch: int, ids: Ids, all_ids: Single | None
    ) -> None:
        """`all_ids` is the items' input, if that counts from 0."""
        self._known, self._grid, self._batch = known, grid, batch
        self._ids, self._all_ids = ids, all_ids
        self._done: dict[tuple[int, int], Operand] = {}

    def value_of(self, output: _core.Output) -> Operand:
        if not output.inputs and output.node_name in self._known:
            return self._known[output.node_name]
        if (key := (output.node_id, output.index)) not in self._done:
            node = _Node(output, self._ids)
            self._done[key] = self._apply(node, [self.value_of(each) for each in node.inputs])
        return self._done[key]

    def _apply(self, node: _Node, operands: list[Operand]) -> Operand:
        values = [each for each in operands if not isinstance(each, NDArray)]
        if not values:
            return node.run([each for each in operands if isinstance(each, NDArray)])
        shape, first = node.shape_for(operands, self._batch), values[0]
        if node.traits.keeps_values:
            return reshaped(first, shape)
        sides = {each.is_items if isinstance(each, Single) else None for each in values}
        if isinstance(first, Single) and len(sides) == 1:
            return Single(shape, self._for_one_side(node, operands, shape), first.is_items)
        if (kept_apart := self._by_rule(node, operands, values, shape)) is not None:
            return kept_apart
        grid = self._grid
        pairs = [
            each
            if isinstance(each, NDArray)
            else grid.of(each).reshape(grid.rows * grid.items, *each.shape)
            for each in operands
        ]
        return Total(shape, (node.run(pairs).reshape(grid.shape_for(shape)),))

    def _for_one_side(self, node: _Node, operands: list[Any], shape: Shape) -> NDArray:
        if node.operator == "Embedding" and self._all_ids and operands[0] is self._all_ids:
            table: NDArray = operands[1]
            if table.stype == "default" and len(table) >= (count := len(self._all_ids.array)):
                return table[:count].reshape(count, *shape)
        return node.run([each.array if isinstance(each, Single) else each for each in operands])

    def _by_rule(
        self, node: _Node, operands: list[Any], values: list[Value], shape: Shape
    ) -> Value | None:
        name, first, size, grid = node.operator, operands[0], math.prod(shape), self._grid
        function = node.traits.function
        has_constants = len(values) < len(operands)
        keeps_size = all(math.prod(each.shape) == size for each in values)
        is_alike = keeps_size and not has_constants
        if is_alike and len(operands) == 1 and node.traits.is_elementwise:
            return Total(shape, (node.run([grid.of(first)]),))
        if is_alike and function == _ADD:
            return grid.total(shape, values)
        if keeps_size and function == _ADD and len(operands) == 2:
            constant = next(each for each in operands if isinstance(each, NDArray))
            if constant.size in (1, size) and len(shape) <= 1:
                return grid.total(shape, [*values, grid.for_each_row(constant, shape)])
        if (sides := _two_sides(operands)) is not None:
            if is_alike and function == _MULTIPLY:
                return Times(shape, *sides)
            if name == "batch_dot" and size == 1:
                return grid.dot(shape, *sides)
        if name in ("sum", "mean") and isinstance(first, Times) and size == 1:
            rows = first.rows if name == "sum" else first.rows / first.rows.shape[1]
            return grid.dot(shape, rows, first.items)
        if name == "Concat" and not has_constants and all(dim == 1 for dim in shape[:-1]):
            return Joined(shape, tuple(values))
        if name == "FullyConnected" and len(values) == 1 and first is values[0]:
            weight, *bias = operands[1:]
            if weight.stype == "default" and weight.shape[1] == math.prod(first.shape):
                return grid.layer(first, weight, *bias)
        return None


def all_pairs(
    symbol: Symbol,
    executor: Executor,
    rows: Mapping[str, NDArray],
    over: str,
    items: NDArray | None,
    bound: Shape,
    parts: Sequence[NDArray] | None = None,
) -> NDArray:
    """`rows` has the other inputs. `bound` is a shape of `over` that the graph takes.

    `parts` stand in for those of `item_parts`. If they have only some items' rows, the result has
    only those items' columns.
    """
    return _walked(symbol, executor, rows, over, items, bound, parts)[0]


def item_parts(
    symbol: Symbol, executor: Executor, rows: Mapping[str, NDArray], over: str, bound: Shape
) -> list[NDArray]:
    """All that the scores take from the items, whatever the rows: matrices with a row for each."""
    return _walked(symbol, executor, rows, over, None, bound, None)[1]


def _walked(
    symbol: Symbol,
    executor: Executor,
    rows: Mapping[str, NDArray],
    over: str,
    items: NDArray | None,
    bound: Shape,
    parts: Sequence[NDArray] | None,
) -> tuple[NDArray, list[NDArray]]:
    if len(names := symbol.list_outputs()) != 1:
        raise InvalidValueError(f"the graph has the outputs {', '.join(names)}; slice out one")
    executor.require_parameters()
    executor.load()
    is_all = items is None
    if items is None:
        count = _core.usages(symbol._outputs, {})[over].id_limit
        if count <= 0 or math.prod(bound[1:]) != 1:
            raise InvalidValueError(
                f"'{over}' is not one id into a table, so there is no list of all items; "
                "give its value for each item in `items`"
            )
        ids = nd.arange(count, ctx=next(iter(rows.values())).context, dtype=np.int64)
        items = executor.converted(over, ids, np.float32)
    if items.ndim == 1 and math.prod(bound[1:]) == 1:
        items = items.reshape(len(items), *bound[1:])
    known: dict[str, Operand] = dict(executor.params)
    known |= {name: Single(array.shape[1:], array, False) for name, array in rows.items()}
    known[over] = own = Single(items.shape[1:], items, True)
    grid = Grid(len(next(iter(rows.values()))), len(parts[0] if parts else items), parts)
    mode: Ids = "clip" if executor.ids == "clip" else "raise"
    walk = _Walk(known, grid, bound[0], mode, own if is_all else None)
    with autograd.pause():
        value = walk.value_of(symbol._outputs[0])
        if isinstance(value, NDArray) or (isinstance(value, Single) and not value.is_items):
            raise InvalidValueError(f"the output does not depend on '{over}'")
        if math.prod(value.shape) != 1:
            raise InvalidValueError(
                f"the output has values of shape {value.shape} for each pair; slice the symbol "
                "down to one, as with mx.sym.slice_axis(symbol, axis=1, begin=1, end=2)"
            )
        return grid.of(value), grid.met
