"""Inputs parked in nameless temporary files. They are then checked whole before any work is done,
and memory does not grow with their length."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt

from .. import _temporary
from .._errors import InvalidValueError
from .batches import Batch, Pairs


class _Grouped:
    """Pairs that come in any order of rows. Each chunk is kept as a sorted run of keys, row x width
    + item, after the place in it where each batch starts."""

    def __init__(self) -> None:
        self.file = _temporary.nameless_file()
        self._runs: list[tuple[int, int, int]] = []  # where its places and keys start; its width

    def fill(self, chunks: Iterable[Pairs], first_rows: npt.NDArray[np.int64]) -> bool:
        for pairs in filter(len, chunks):
            width = int(pairs[:, 1].max()) + 1
            if int(first_rows[-1]) * width >= 2**63:
                raise InvalidValueError("the rows times the items must be below 2^63")
            keys = pairs[:, 0] * width + pairs[:, 1]
            keys.sort()
            places = np.searchsorted(keys, first_rows * width)
            self._runs.append((self.file.tell(), self.file.tell() + places.nbytes, width))
            self.file.writelines([places.data, keys.data])
        self.file.flush()
        return bool(self._runs)

    def _read(self, offset: int, first: int, count: int) -> npt.NDArray[np.int64]:
        self.file.seek(offset + 8 * first)
        return np.frombuffer(self.file.read(8 * count), np.int64)

    def of_batch(self, number: int, first_row: int) -> Pairs:
        spans = [self._read(places, number, 2).tolist() for places, _, _ in self._runs]
        pairs, at = np.empty((sum(stop - start for start, stop in spans), 2), np.int64), 0
        for (_, offset, width), (start, stop) in zip(self._runs, spans, strict=True):
            keys = self._read(offset, start, stop - start)
            rows, own = keys // width, pairs[at : (at := at + len(keys))]
            own[:, 0], own[:, 1] = rows - first_row, keys - rows * width
        return pairs


class Spool:
    def __init__(self) -> None:
        self._batches = _temporary.nameless_file()
        self._seen, self._held_out = _Grouped(), _Grouped()
        self.add_batches([])

    def add_batches(self, batches: Iterable[Batch]) -> None:
        """All of them at once."""
        first_rows = [0]
        for batch in batches:
            batch.first_row = first_rows[-1]
            pickle.dump(batch, self._batches)
            first_rows.append(batch.first_row + batch.rows)
        self._first_rows, self.rows = np.array(first_rows), first_rows[-1]

    def add_seen(self, chunks: Iterable[Pairs]) -> None:
        self._seen.fill(chunks, self._first_rows)

    def add_held_out(self, chunks: Iterable[Pairs]) -> bool:
        """Returns whether there are any."""
        return self._held_out.fill(chunks, self._first_rows)

    def close(self) -> None:
        for file in (self._batches, self._seen.file, self._held_out.file):
            file.close()

    def __iter__(self) -> Iterator[Batch]:
        self._batches.seek(0)
        for number in range(len(self._first_rows) - 1):
            batch = pickle.load(self._batches)
            batch.seen = self._seen.of_batch(number, batch.first_row)
            batch.held_out = self._held_out.of_batch(number, batch.first_row)
            yield batch
