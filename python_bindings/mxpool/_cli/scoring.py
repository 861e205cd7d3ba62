"""Scores one batch, in this process or in a worker's."""

import abc
import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from .. import nd, storage
from ..context import Context, cpu
from ..nd import NDArray, _pickling
from .batches import Batch, Inputs
from .ids import Numbers


class Scores(NamedTuple):
    items: Numbers | None  # None for a range of columns
    values: npt.NDArray[Any]


Results = Iterator[tuple[Batch, Scores]]


class Request(NamedTuple):
    batch_size: int  # shorter batches are padded, since a graph may depend on it
    columns: range
    k: int  # 0 for every score, unranked
    allowed: Numbers | None  # in rising order, counted from the first of the columns
    lowest_wins: bool

    def within(self, columns: range) -> "Request":
        """For a part of its columns."""
        allowed, skipped = self.allowed, columns.start - self.columns.start
        if allowed is not None:
            start, stop = np.searchsorted(allowed, [skipped, skipped + len(columns)])
            allowed = allowed[start:stop] - skipped
        return self._replace(columns=columns, k=min(self.k, len(columns)), allowed=allowed)


class Scorer(abc.ABC):
    _device: Context
    inputs: Inputs
    lowest_wins = False

    @abc.abstractmethod
    def form(self, first: Batch, batch_size: int, may_be_fixed: bool) -> tuple[int, type]:
        """The number of items, and the type of a score. Raises if such rows cannot be scored."""

    @abc.abstractmethod
    def _best(self, batch: Batch, request: Request, exclude: NDArray | None) -> tuple[Any, Any]:
        """Scores and items. All items here count from the request's first column."""

    def score(self, batch: Batch, request: Request) -> Scores:
        columns, seen = request.columns, batch.seen
        rows, items = seen[(seen[:, 1] >= columns.start) & (seen[:, 1] < columns.stop)].T
        parts = np.ones(len(rows), bool), (rows, items - columns.start)
        shape = batch.rows, len(columns)
        exclude = nd.sparse.csr_matrix(parts, shape, self._device) if len(rows) else None
        values, best = self._best(batch, request, exclude)
        return Scores(np.where(best < 0, best, best + columns.start), values)


class Model(Protocol):
    """Enough for another process to load the same scorer."""

    def paths(self) -> list[str]: ...

    def load(self, device: Context) -> Scorer: ...


@dataclasses.dataclass(frozen=True)
class Job:
    model: Model
    fingerprints: tuple[tuple[str, int], ...]  # of the model's files, by path
    device: Context
    budget: str | None
    threads: int | None


def load(job: Job) -> Scorer:
    if job.budget is not None:
        for ctx in {cpu(), job.device}:
            storage.set_budget(ctx, job.budget)
    if job.threads is not None:
        storage.set_num_threads(job.threads)
    scorer = job.model.load(job.device)
    for path, fingerprint in job.fingerprints:
        _pickling.open_same_file(path, fingerprint)
    return scorer


_loading = threading.Lock()
_scorer_for = functools.lru_cache(maxsize=1)(load)


def score_in_worker(job: Job, batch: Batch, request: Request) -> Scores:
    """A worker loads the model at its first task, so a replacement needs no setting up."""
    with _loading:
        scorer = _scorer_for(job)
    return scorer.score(batch, request)


def merge(shards: list[Scores], k: int, lowest_wins: bool = False) -> Scores:
    """The shards come in the order of their columns, so topk breaks ties as it did within them."""
    values = np.concatenate([shard.values for shard in shards], axis=1)
    if k == 0:
        return Scores(None, values)
    items = np.concatenate([shard.items for shard in shards if shard.items is not None], axis=1)
    empty = np.nonzero(items < 0)
    exclude = nd.sparse.csr_matrix((np.ones(len(empty[0]), bool), empty), items.shape, cpu())
    best, found = nd.topk(
        nd.from_numpy(values),
        k=min(k, items.shape[1]),
        is_ascend=lowest_wins,
        ret_typ="both",
        dtype="int64",
        exclude=exclude,
    )
    places = found.asnumpy()
    return Scores(np.where(places < 0, -1, np.take_along_axis(items, places, 1)), best.asnumpy())
