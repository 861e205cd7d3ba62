"""Where a batch's samples lie: to drop the padding, and to join batches.

The inputs' layouts say it for them, and shape inference or a stated layout for the outputs.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from .. import _core, nd
from .._errors import InvalidValueError
from .._registry import operator
from ..io import DataDesc
from ..io._batches import padding_of
from ..nd import NDArray
from ..nd._array import handle_of, wrap
from ..sym import Symbol
from ._feeding import Feeder, described

Shape = tuple[int, ...]


def _part(array: NDArray, axis: int, length: int) -> NDArray:
    if array.stype == "csr" and axis == 0:
        return array[:length]
    dense = array if array.stype == "default" else array.tostype("default")
    return dense[(slice(None),) * axis + (slice(length),)]


def _stated_axis(*layouts: str | None) -> int | None:
    """The batch axis that a layout states, or None. NCHW is ignored, since it is the default."""
    return next(
        (DataDesc.get_batch_axis(each) for each in layouts if each not in (None, "NCHW")), None
    )


class Samples:
    """Those of one batch. `source` is its iterator."""

    def __init__(self, symbol: Symbol, feeder: Feeder, batch: Any, source: Any) -> None:
        self._symbol, self._feeder, self.batch, self._source = symbol, feeder, batch, source
        self._executor, self._inputs = feeder.executor, feeder.inputs(batch, source)
        self._shapes: list[Shape] = []  # of the outputs, once it has run

    @functools.cached_property
    def _in_inputs(self) -> tuple[int, dict[str, int]]:
        """The number of samples, and their axis in each input that has one."""
        kinds, bound = ("provide_label", "provide_data"), self._feeder.bound
        given = {d[0]: d for kind in kinds for d in described(kind, self.batch, self._source)}
        lengths, unstated = {}, {}
        for name, array in self._inputs.items():
            axis = _stated_axis(*(getattr(x.get(name), "layout", None) for x in (given, bound)))
            if axis is None:
                unstated[name] = array.shape
            if 0 <= (axis or 0) < array.ndim:
                lengths[name, axis or 0] = array.shape[axis or 0]
        size: Any = getattr(self._source, "batch_size", None)
        if size not in lengths.values():
            for name, shape in unstated.items():
                if shape[1:2] == (size,) and name in bound and shape == bound[name].shape:
                    raise InvalidValueError(
                        f"batches have {size} samples, but '{name}' has shape {shape}; "
                        "say where they lie with a DataDesc that has a layout, such as 'TN'"
                    )
            size = next(iter(lengths.values()), 0)
        return size, {name: axis for (name, axis), length in lengths.items() if length == size}

    def _of_nodes(self, count: int) -> dict[tuple[int, int], Shape]:
        forms = []
        for name, array in self._inputs.items():
            axis = self._in_inputs[1].get(name)
            shape = tuple(count if at == axis else dim for at, dim in enumerate(array.shape))
            forms.append((name, shape, array.dtype))
        return self._executor.shapes_for(tuple(forms))

    def _inferred(self, count: int) -> list[Shape | None]:
        """The outputs' shapes for this many samples."""
        shapes = self._of_nodes(count)
        return [shapes.get((each.node_id, each.index)) for each in self._executor.outputs]

    @functools.cached_property
    def _grown(self) -> list[Shape | None]:
        """The outputs' shapes for one more sample, unless the graph names its batch size.

        Reshape(size, -1) names it and may still take more, by cutting the samples in other places.
        """
        size = self._in_inputs[0]
        now, then = self._of_nodes(size), self._of_nodes(size + 1)

        def leading(output: _core.Output) -> int:
            """The product of the lengths before the first that grows."""
            key = output.node_id, output.index
            pairs = zip(now.get(key, ()), then.get(key, ()), strict=False)
            return math.prod(a for a, _ in itertools.takewhile(lambda x: x[0] == x[1], pairs))

        is_named = size > 1 and any(
            leading(each) == size * leading(each.inputs[0])
            for each in self._executor.nodes
            if each.inputs and operator(each.operator).keeps_values
        )
        return [None if is_named else shape for shape in self._inferred(size + 1)]

    def _refuse(self, number: int, shape: Shape) -> InvalidValueError:
        return InvalidValueError(
            f"the shapes do not tell where the {self._in_inputs[0]} samples lie in output "
            f"{number}, of shape {shape}; state its layout, as in attr={{'__layout__': 'NC'}}, "
            "or let the graph take any batch size, with -1 or 0 in Reshape"
        )

    def place(self, number: int, shape: Shape) -> tuple[int | None, bool]:
        """An output's axis of samples, if it is known, and whether they lie along it in order."""
        size = self._in_inputs[0]
        if not size or 0 in shape:
            return None, False
        stated = _stated_axis(self._symbol[number].attr("__layout__"))
        if stated is not None and stated >= 0:
            if stated >= len(shape) or shape[stated] % size:
                raise self._refuse(number, shape)
            return stated, True
        grown = self._grown[number]
        if grown is None or len(grown) != len(shape):  # the graph takes only this batch size
            axes = [axis for axis, dim in enumerate(shape) if dim == size]
            return (axes[0], True) if axes and (len(axes) == 1 or size == 1) else (None, False)
        axes = [axis for axis, dim in enumerate(shape) if dim != grown[axis]]
        return next(iter(axes), None), len(axes) == 1 and shape[axes[0]] == size

    def run(self) -> tuple[list[NDArray], list[NDArray]]:
        """The graph's outputs, and the same without padding. The graph runs once, and sees the
        padding only if it takes no other batch size."""
        executor, pad = self._executor, padding_of(self.batch)
        if not pad:
            outputs = executor.run(self._inputs)
            self._shapes = [each.shape for each in outputs]
            return outputs, list(outputs)
        size, axes = self._in_inputs
        if not 0 <= pad <= size:
            raise InvalidValueError(f"the batch's pad is {pad}, but it has {size} samples")
        kept, whole = size - pad, self._inferred(size)
        self._shapes = [shape for shape in whole if shape is not None]
        if None not in (*whole, *self._inferred(kept), *self._grown):
            inputs = {name: _part(self._inputs[name], axis, kept) for name, axis in axes.items()}
            outputs = executor.run(self._inputs | inputs)
            return outputs, list(outputs)
        outputs, parts = executor.run(self._inputs), []
        self._shapes = [each.shape for each in outputs]
        for number, output in enumerate(outputs):
            axis, is_in_order = self.place(number, output.shape)
            if axis is None or not is_in_order:
                raise self._refuse(number, output.shape)
            parts.append(_part(output, axis, output.shape[axis] // size * kept))
        return outputs, parts

    def labels(self) -> Any:
        """The batch's labels without padding."""
        labels, pad = self.batch.label, padding_of(self.batch)
        labels = [labels] if isinstance(labels, NDArray) else labels
        if not pad or not labels:
            return labels
        size, parts = self._in_inputs[0], []
        given = described("provide_label", self.batch, self._source)
        for label, desc in itertools.zip_longest(labels, given[: len(labels)]):
            layouts = desc, desc and self._feeder.bound.get(desc[0])
            axis = _stated_axis(*(getattr(each, "layout", None) for each in layouts)) or 0
            label = label if isinstance(label, NDArray) else nd.array(label)
            if 0 <= axis < label.ndim and label.shape[axis] % size == 0:
                label = _part(label, axis, label.shape[axis] // size * (size - pad))
            parts.append(label)
        return parts

    def axis_to_join(self, number: int) -> int:
        return self.place(number, self._shapes[number])[0] or 0


def joined(batches: Sequence[list[NDArray]], first: Samples) -> list[NDArray]:
    """Joins each output over the batches, along its samples' axis, or else its first axis."""
    results = []
    for number, parts in enumerate(zip(*batches, strict=True)):
        if axis := len(batches) > 1 and first.axis_to_join(number):
            results.append(nd.concat(*parts, dim=axis))
        else:
            results.append(wrap(_core.join_rows([handle_of("an output", part) for part in parts])))
    return results
