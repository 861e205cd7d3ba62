"""Batches from arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import nd
from .._checks import DTYPES, choice
from .._errors import InvalidTypeError, InvalidValueError
from ..context import current_context
from ..nd import NDArray, _csr, _sources
from ..nd._array import shared
from ._batches import DataBatch, DataDesc, DataIter, positive


class _Source:
    """One input. NumPy's values stay outside the budget until they are in a batch."""

    def __init__(self, name: str, given: Any) -> None:
        self.name, self._ctx = name, current_context()
        self._values: NDArray | npt.NDArray[Any]
        if _csr.is_scipy(given):
            self._values = nd.array(given, dtype=DTYPES[_sources.source_dtype(given.tocsr().data)])
        elif isinstance(given, NDArray):
            self._values = shared(given)
        else:
            values = _sources.as_numbers(given)
            self._values = values if isinstance(given, np.memmap) else values.copy()
        if not self._values.shape:
            raise InvalidValueError(f"'{name}' is a scalar, and has no rows")
        self.shape = self._values.shape
        self.dtype = (
            self._values.dtype
            if isinstance(self._values, NDArray)
            else DTYPES[_sources.source_dtype(self._values)]
        )

    def rows(self, rows: npt.NDArray[np.int64]) -> NDArray:
        values = self._values
        if not isinstance(values, NDArray):
            return nd.array(values[rows], self._ctx, self.dtype)
        return values.take(nd.array(rows, values.context, np.int64))


def _sources_of(given: Any, default_name: str) -> list[_Source]:
    """Sorted by name, as in MXNet."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        if any(np.isscalar(entry) for entry in given):
            raise InvalidTypeError(
                f"a list holds one array for each input; make '{default_name}' an array"
            )
        names = (
            [default_name]
            if len(given) == 1
            else [f"_{i}_{default_name}" for i in range(len(given))]
        )
        given = dict(zip(names, given, strict=True))
    elif not isinstance(given, Mapping):
        given = {default_name: given}
    return [_Source(name, given[name]) for name in sorted(given)]


class NDArrayIter(DataIter):
    """Batches of the rows of arrays: dense or csr, alone, in a list or in a dictionary.

    A short last batch is filled from the start ("pad"), dropped ("discard"), or put at the front of
    the next pass ("roll_over").
    """

    __module__ = "mxpool.io"

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(positive("batch_size", batch_size))
        choice("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self._data, self._label = _sources_of(data, data_name), _sources_of(label, label_name)
        if not self._data:
            raise InvalidValueError("NDArrayIter needs at least one array of data")
        self.num_data = self._data[0].shape[0]
        for source in self._data + self._label:
            if source.shape[0] != self.num_data:
                raise InvalidValueError(
                    f"'{source.name}' has {source.shape[0]} rows, "
                    f"but '{self._data[0].name}' has {self.num_data}"
                )
        self.provide_data, self.provide_label = (
            [
                DataDesc(each.name, (self.batch_size, *each.shape[1:]), each.dtype)
                for each in sources
            ]
            for sources in (self._data, self._label)
        )
        self.hard_reset()

    def hard_reset(self) -> None:
        """As reset, but forgets rows that were to roll over."""
        self._held_over = np.empty(0, np.int64)
        self.reset()

    def reset(self) -> None:
        self._order = np.random.permutation(self.num_data) if self.shuffle else None
        self._position = 0

    def _rows(self, first: int, count: int) -> npt.NDArray[np.int64]:
        places = np.arange(first, first + count, dtype=np.int64) % self.num_data
        return places if self._order is None else self._order[places]

    def next(self) -> DataBatch:
        left, wanted = self.num_data - self._position, self.batch_size - len(self._held_over)
        if left <= 0:
            raise StopIteration
        rows = np.concatenate([self._held_over, self._rows(self._position, wanted)])
        pad, self._held_over = len(self._held_over) + max(wanted - left, 0), rows[:0]
        self._position += wanted
        if left < wanted and self.last_batch_handle != "pad":
            if self.last_batch_handle == "roll_over":
                self._held_over = rows[: left - wanted]
            raise StopIteration
        data, label = (
            [source.rows(rows) for source in sources] for sources in (self._data, self._label)
        )
        return DataBatch(data, label, pad, None, None, self.provide_data, self.provide_label)
