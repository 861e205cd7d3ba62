"""Matching a batch's arrays to a graph's variables."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import nd
from .._errors import InvalidTypeError, InvalidValueError
from ..context import cpu
from ..io import DataDesc, DataIter
from ..nd import NDArray
from ._executor import Executor

_ARRAYS = (NDArray, np.ndarray)
_NO_BATCHES = (*_ARRAYS, DataIter)  # not batches, though they have a `data` attribute


def described(kind: str, batch: Any, source: Any) -> Sequence[Any]:
    """The batch's provide_data or provide_label (`kind`), or else that of its iterator `source`."""
    return getattr(batch, kind, None) or getattr(source, kind, None) or ()


def limited(eval_data: Any, num_batch: int | None, reset: bool) -> Iterable[Any]:
    if reset and hasattr(eval_data, "reset"):
        eval_data.reset()
    return itertools.islice(eval_data, None if num_batch is None or num_batch < 0 else num_batch)


def _matched(
    what: str, arrays: Sequence[Any], given: Sequence[Any], wanted: list[str]
) -> Sequence[Any]:
    """Orders `arrays` as `wanted`: by name if the batch's names allow it, else by position."""
    if arrays is None or isinstance(arrays, _ARRAYS):
        found = "None" if arrays is None else "one array"
        raise InvalidTypeError(f"a batch's {what} must be a list of arrays, not {found}")
    if given and (names := [entry[0] for entry in given]) != wanted:
        if len(names) == len(arrays) and set(names) >= set(wanted):
            return [arrays[names.index(name)] for name in wanted]
        if any(name in wanted and wanted.index(name) != place for place, name in enumerate(names)):
            raise InvalidValueError(
                f"the batch's {what} is named {names}, but the module takes {wanted}"
            )
    if len(arrays) != len(wanted):
        raise InvalidValueError(
            f"the batch has {len(arrays)} {what} arrays, but the module takes {wanted}"
        )
    return arrays


class Feeder:
    """An executor with its bound inputs. It never changes, so threads can share it."""

    def __init__(
        self,
        executor: Executor,
        data: list[DataDesc],
        labels: list[DataDesc],
        label_names: list[str],
    ) -> None:
        self.executor = executor
        self.bound = {desc.name: desc for desc in data + labels}
        self.data_names = [desc.name for desc in data]
        self.label_names = label_names if set(label_names) & set(executor.inputs) else []
        self._dtypes = dict.fromkeys(label_names, np.float32) | {
            name: desc.dtype for name, desc in self.bound.items()
        }

    def inputs(self, batch: Any, source: Any = None) -> dict[str, NDArray]:
        """The batch's arrays by name, as the executor takes them."""
        if isinstance(batch, _NO_BATCHES) or not hasattr(batch, "data"):
            raise InvalidTypeError(f"a batch must be a DataBatch, not {type(batch).__name__}")
        names = self.data_names
        arrays = _matched("data", batch.data, described("provide_data", batch, source), names)
        if self.label_names and getattr(batch, "label", None):
            given = described("provide_label", batch, source)
            arrays = [*arrays, *_matched("label", batch.label, given, self.label_names)]
            names = names + self.label_names
        inputs = {}
        for place, name in enumerate(names):
            array = arrays[place]
            if not isinstance(array, NDArray):
                array = nd.array(array, cpu())
            inputs[name] = self.executor.converted(name, array, self._dtypes[name])
        return inputs
