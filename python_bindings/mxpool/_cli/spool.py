"""Inputs parked in nameless temporary files. They are then checked whole before any work is done,
and memory does not grow with their length."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import numpy.typing as npt

from .batches import Batch, Pairs

_PAIRS_AT_ONCE, _PAIR_BYTES = 1 << 16, 16


class _Grouped:
    """Pairs that come in any order of rows, grouped by batch."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the spool)
        self.count = 0

    def fill(self, chunks: Iterable[Pairs], first_rows: npt.NDArray[np.int64]) -> None:
        self._first_rows = first_rows
        counts = np.zeros(len(first_rows) - 1, np.int64)
        with tempfile.TemporaryFile() as unsorted:
            for pairs in chunks:
                unsorted.write(pairs.tobytes())
                counts += np.bincount(self._batch_of(pairs), minlength=len(counts))
            self._first_pairs = np.concatenate([[0], np.cumsum(counts)])
            unsorted.seek(0)
            self._distribute(unsorted)
        self.count = int(counts.sum())

    def _batch_of(self, pairs: Pairs) -> npt.NDArray[np.intp]:
        """Every batch but the last has as many rows as the first."""
        return pairs[:, 0] // self._first_rows[1]

    def _distribute(self, unsorted: IO[bytes]) -> None:
        ends = self._first_pairs.copy()
        while chunk := unsorted.read(_PAIRS_AT_ONCE * _PAIR_BYTES):
            pairs = np.frombuffer(chunk, np.int64).reshape(-1, 2)
            batches = self._batch_of(pairs)
            order = np.argsort(batches.astype(np.min_scalar_type(len(ends))), kind="stable")
            numbers = np.flatnonzero(sizes := np.bincount(batches))
            firsts = np.cumsum(sizes[numbers])
            for number, group in zip(
                numbers, np.split(pairs.take(order, 0), firsts[:-1]), strict=True
            ):
                self.file.seek(int(ends[number]) * _PAIR_BYTES)
                self.file.write(group.tobytes())
                ends[number] += len(group)

    def of_batch(self, number: int) -> Pairs:
        if self.count == 0:
            return np.empty((0, 2), np.int64)
        start, stop = (self._first_pairs[number : number + 2] * _PAIR_BYTES).tolist()
        self.file.seek(start)
        pairs = np.frombuffer(self.file.read(stop - start), np.int64).reshape(-1, 2)
        return pairs - (int(self._first_rows[number]), 0)


class Spool:
    def __init__(self) -> None:
        self._batches = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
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

    def add_held_out(self, chunks: Iterable[Pairs]) -> int:
        """Returns how many pairs there are."""
        self._held_out.fill(chunks, self._first_rows)
        return self._held_out.count

    def close(self) -> None:
        for file in (self._batches, self._seen.file, self._held_out.file):
            file.close()

    def __iter__(self) -> Iterator[Batch]:
        self._batches.seek(0)
        for number in range(len(self._first_rows) - 1):
            batch = pickle.load(self._batches)
            batch.seen = self._seen.of_batch(number)
            batch.held_out = self._held_out.of_batch(number)
            yield batch
