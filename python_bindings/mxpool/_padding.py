"""Where a batch's samples lie in its outputs: to drop the padding, and to join batches."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _core, nd
from ._checks import integer
from ._errors import InvalidIndexError, InvalidValueError
from ._feeding import Feeder, described
from .io import DataDesc
from .nd import NDArray
from .nd._array import wrap

# When only values can tell which axis has the samples, this many entries of each other axis are
# compared.
_COMPARED = 8


def _dense(array: NDArray) -> NDArray:
    return array if array.stype == "default" else array.tostype("default")


def _part(array: NDArray, axis: int, length: int) -> NDArray:
    if array.stype == "csr" and axis == 0:
        return array[:length]
    return _dense(array)[(slice(None),) * axis + (slice(length),)]


def _corner(array: NDArray, axis: int, size: int) -> npt.NDArray[Any]:
    """Some values from each of `size` equal stretches of an axis, as a row for each."""
    index = tuple(slice(None if each == axis else _COMPARED) for each in range(array.ndim))
    return np.moveaxis(_dense(array)[index].asnumpy(), axis, 0).reshape(size, -1)


def _is_rolled(before: npt.NDArray[Any], after: npt.NDArray[Any]) -> bool:
    return np.array_equal(np.roll(before, 1, 0), after, equal_nan=True)


def _stated_axis(*descs: Any) -> int | None:
    """The batch axis that a layout states, or None. NCHW is ignored, since it is the default."""
    layouts = (getattr(desc, "layout", "NCHW") for desc in descs)
    return next((DataDesc.get_batch_axis(each) for each in layouts if each != "NCHW"), None)


class Run(NamedTuple):
    """A batch that has been through the graph. `source` is its iterator."""

    feeder: Feeder
    batch: Any
    source: Any
    inputs: dict[str, NDArray]
    outputs: list[NDArray]


class _Place(NamedTuple):
    axis: int | None  # None if the output has no axis for the samples
    is_in_order: bool  # whether each sample is one stretch of that axis, so that a cut will do


class _Samples:
    """The samples of one run."""

    def __init__(self, run: Run) -> None:
        self._run, self._executor = run, run.feeder.executor
        self._size, self._axes = self._in_inputs()
        self._grown = self._executor.shapes_for(
            tuple(
                (name, self._with_one_more(name), array.dtype) for name, array in run.inputs.items()
            )
        )

    def _in_inputs(self) -> tuple[int, dict[str, int]]:
        """The number of samples, and their axis in each input that has one."""
        feeder, batch, source, inputs, _ = self._run
        given = {
            desc[0]: desc
            for kind in ("provide_label", "provide_data")
            for desc in described(kind, batch, source)
        }
        stated = {name: _stated_axis(given.get(name), feeder.bound.get(name)) for name in inputs}
        lengths = {
            (name, axis): array.shape[axis]
            for name, array in inputs.items()
            if 0 <= (axis := stated[name] or 0) < array.ndim
        }
        size: Any = getattr(source, "batch_size", None)
        if size not in lengths.values():
            # An iterator of time-major batches may give its batch size, and no layout.
            second = {
                (name, 1): size
                for name, array in inputs.items()
                if stated[name] is None and array.shape[1:2] == (size,)
            }
            lengths = second if second and self._is_as_bound() else lengths
            size = next(iter(lengths.values()), 0)
        return size, {name: axis for (name, axis), length in lengths.items() if length == size}

    def _is_as_bound(self) -> bool:
        feeder, inputs = self._run.feeder, self._run.inputs
        return all(inputs[name].shape == feeder.bound[name].shape for name in feeder.data_names)

    def _with_one_more(self, name: str) -> tuple[int, ...]:
        shape = self._run.inputs[name].shape
        return tuple(dim + (axis == self._axes.get(name)) for axis, dim in enumerate(shape))

    def _outputs_for(self, samples: Any) -> list[NDArray]:
        inputs = dict(self._run.inputs)
        for name, axis in self._axes.items():
            inputs[name] = inputs[name].take(
                nd.array(samples, inputs[name].context, np.int64), axis
            )
        return self._executor.run(inputs)

    def _has_in_order(self, number: int, axis: int) -> bool:
        """For when shapes cannot tell: whether an output's axis rotates as the samples do."""
        size, inputs = self._size, self._run.inputs
        output = self._run.outputs[number]
        rolled = self._outputs_for(np.roll(np.arange(size), 1))[number]
        before = _corner(output, axis, size)
        if not _is_rolled(before, _corner(rolled, axis, size)):
            return False
        if not _is_rolled(before, before):
            return True
        # Stretches that are all alike prove nothing, unless the samples are alike too.
        corners = (_corner(inputs[name], along, size) for name, along in self._axes.items())
        entries = before.reshape(output.shape[axis], -1)
        has_period = len(entries) == size or not _is_rolled(entries, entries)
        return has_period and all(_is_rolled(each, each) for each in corners)

    def place(self, number: int) -> _Place:
        shape, size = self._run.outputs[number].shape, self._size
        if not shape or not size or 0 in shape:
            return _Place(None, False)
        fitting = [axis for axis, dim in enumerate(shape) if dim % size == 0]
        grown = self._grown[number]
        if grown is None or len(grown) != len(shape):  # the graph takes only this batch size
            if size == 1 or (shape[0] == size and size not in shape[1:]):
                return _Place(0, True)
            found = (axis for axis in fitting if self._has_in_order(number, axis))
            axis = next(found, 0 if shape[0] == size else None)
            return _Place(axis, axis is not None)
        axis = next((axis for axis, dim in enumerate(shape) if dim != grown[axis]), None)
        if axis == 0:
            return _Place(0, shape[0] == size)
        # Reshape(batch size, -1) has the shapes of a transposition, but keeps the samples first.
        if size == 1:
            is_first = axis is None or shape[0] == 1 or shape[axis] != 1
        else:
            is_first = 0 in fitting and self._has_in_order(number, 0)
        return _Place(0, True) if is_first else _Place(axis, False)

    def without_last(self, pad: int) -> list[NDArray]:
        if not 0 <= pad <= self._size:
            raise InvalidValueError(f"the batch's pad is {pad}, but it has {self._size} samples")
        kept, outputs = self._size - pad, list(self._run.outputs)
        places = [self.place(number) for number in range(len(outputs))]
        unpadded = None
        if None not in self._grown and not all(place.is_in_order for place in places):
            with contextlib.suppress(
                InvalidValueError, InvalidIndexError
            ):  # the graph may need more samples
                unpadded = self._outputs_for(np.arange(kept))
        for number, (axis, is_in_order) in enumerate(places):
            output = outputs[number]
            if axis is not None and is_in_order:
                outputs[number] = _part(output, axis, output.shape[axis] // self._size * kept)
            elif unpadded is not None:
                outputs[number] = unpadded[number]
            else:
                warnings.warn(
                    f"output {number}, of shape {output.shape}, keeps its padding: it has no axis "
                    f"with the {self._size} samples in order, and the graph does not take {kept}",
                    stacklevel=4,
                )
        return outputs


def without_padding(run: Run) -> list[NDArray]:
    pad = getattr(run.batch, "pad", None)
    if not pad or getattr(run.batch, "_is_rolled_over", False):
        return list(run.outputs)
    return _Samples(run).without_last(integer("a batch's pad", pad))


def joined(batches: Sequence[list[NDArray]], first: Run) -> list[NDArray]:
    """Joins each output over the batches, along its samples' axis, or else its first axis."""
    samples = _Samples(first) if len(batches) > 1 else None
    results = []
    for number, parts in enumerate(zip(*batches, strict=True)):
        if axis := samples and samples.place(number).axis:
            results.append(nd.concat(*parts, dim=axis))
        else:
            results.append(wrap(_core.join_rows([part._handle for part in parts])))
    return results
