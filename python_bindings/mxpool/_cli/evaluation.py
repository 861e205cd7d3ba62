"""What is reported about the results of all batches: progress, ranking metrics, and NaN."""

import collections
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .._text.lines import excerpt
from ..nd._lists import Lists
from ..search._evaluation import ranking_metrics
from .batches import Batch
from .ids import Numbers
from .scoring import Results
from .writers import Layout


class Summary:
    def __init__(self, layout: Layout, advance: Callable[[int], object]) -> None:
        self._layout, self._advance = layout, advance
        self._sums = collections.defaultdict[str, float](float)
        self._evaluated, self._nans, self._first_nan = 0, 0, ""

    def watching(self, results: Results) -> Results:
        for batch, scores in results:
            yield batch, scores
            if scores.items is not None:
                self._evaluate(batch, scores.values, scores.items)
                self._count_nans(batch, scores.values)
            self._advance(batch.rows)

    def _evaluate(self, batch: Batch, scores: npt.NDArray[Any], best: Numbers) -> None:
        if len(batch.held_out) == 0:
            return
        rows, items = np.unique(batch.held_out, axis=0).T
        starts = np.searchsorted(rows, np.arange(batch.rows + 1))
        count = int(np.count_nonzero(np.diff(starts)))
        width = self._layout.items.count if self._layout.items else 1
        for name, mean in ranking_metrics(scores, best, Lists(starts, items), width).items():
            self._sums[f"{name}@{self._layout.k}"] += mean * count
        self._evaluated += count

    def metrics(self) -> str:
        lines = [f"{name}: {sum_ / self._evaluated:.6f}" for name, sum_ in self._sums.items()]
        return "\n".join([f"users with held-out items: {self._evaluated}", *lines])

    def _count_nans(self, batch: Batch, scores: npt.NDArray[Any]) -> None:
        """The ranks of a row with NaN among its best scores mean nothing."""
        rows = np.flatnonzero(np.isnan(scores).any(axis=1))
        if len(rows) and not self._nans:
            self._first_nan = f"row {batch.first_row + rows[0]}"
            if self._layout.users is not None:
                name, ids = self._layout.users
                user = int(batch.inputs[name].ravel()[rows[0]])
                self._first_nan = f"user {excerpt(ids.texts[user]) if ids.texts else user}"
        self._nans += len(rows)

    def warn_of_nan(self) -> None:
        if self._nans:
            who = self._first_nan + (f" and {self._nans - 1} more" if self._nans > 1 else "")
            print(f"mxpool: the best scores of {who} include NaN; check the model", file=sys.stderr)
