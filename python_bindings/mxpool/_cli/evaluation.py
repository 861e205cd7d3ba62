"""What is reported about the results of all batches: ranking metrics, and NaN."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .._text.lines import excerpt
from ..nd._lists import Lists
from ..search._evaluation import ranking_metrics
from .batches import Batch
from .ids import Ids, Numbers


class Evaluation:
    def __init__(self, items: int, k: int) -> None:
        self._items, self._k, self._rows = items, k, 0
        self._sums: dict[str, float] = {}

    def add(self, batch: Batch, scores: npt.NDArray[Any], best: Numbers) -> None:
        if len(batch.held_out) == 0:
            return
        rows, items = np.unique(batch.held_out, axis=0).T
        starts = np.searchsorted(rows, np.arange(batch.rows + 1))
        count = int(np.count_nonzero(np.diff(starts)))
        for name, mean in ranking_metrics(scores, best, Lists(starts, items), self._items).items():
            self._sums[name] = self._sums.get(name, 0) + mean * count
        self._rows += count

    def report(self) -> str:
        lines = [f"users with held-out items: {self._rows}"]
        lines += [f"{name}@{self._k}: {sum_ / self._rows:.6f}" for name, sum_ in self._sums.items()]
        return "\n".join(lines)


class NanRows:
    """Counts the rows with NaN among their best scores, whose ranks mean nothing."""

    def __init__(self, users: tuple[str, Ids] | None) -> None:
        self._users, self._first, self.count = users, "", 0

    def add(self, batch: Batch, scores: npt.NDArray[Any]) -> None:
        rows = np.flatnonzero(np.isnan(scores).any(axis=1))
        if len(rows) and not self.count:
            self._first = f"row {batch.first_row + rows[0]}"
            if self._users is not None:
                name, ids = self._users
                user = int(batch.inputs[name].ravel()[rows[0]])
                self._first = f"user {excerpt(ids.texts[user]) if ids.texts else user}"
        self.count += len(rows)

    def notice(self) -> str:
        others = f" and {self.count - 1} more" if self.count > 1 else ""
        return f"mxpool: the best scores of {self._first}{others} include NaN; check the model"
