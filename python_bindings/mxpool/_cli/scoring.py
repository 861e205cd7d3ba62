"""Scores one batch, in this process or in a worker's."""

import abc
import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from .. import nd, storage
from .._errors import OutOfMemoryError
from ..context import Context, cpu
from ..nd import NDArray, _pickling
from ..nd._parking import parked_array
from .batches import Batch, Inputs
from .ids import Numbers


class Scores(NamedTuple):
    items: Numbers | None  # None for a range of columns
    values: npt.NDArray[Any]

    def rounded(self, dtype: type) -> "Scores":
        with np.errstate(over="ignore"):
            return Scores(self.items, self.values.astype(dtype, copy=False))


Results = Iterator[tuple[Batch, Scores]]


def _shifted(items: Numbers, by: int) -> Numbers:
    return np.add(items, by, out=parked_array(items.shape, np.int64)) if by else items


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
            allowed = _shifted(allowed[start:stop], -skipped)
        return self._replace(columns=columns, k=min(self.k, len(columns)), allowed=allowed)

    def items(self) -> slice | Numbers:
        """Those that may appear, as an index into all of them."""
        start, stop = self.columns.start, self.columns.stop
        return slice(start, stop) if self.allowed is None else _shifted(self.allowed, start)

    def item_count(self) -> int:
        return len(self.columns if self.allowed is None else self.allowed)


class Side(NamedTuple):
    """What all batches of a request share, computed for the items that may appear."""

    size: int  # at most this many bytes of the budget
    content: Any


@dataclasses.dataclass(eq=False)
class _Shard:
    request: Request
    batches: int = 0
    side: Side | None = None

    def serves(self, request: Request) -> bool:
        own = self.request
        if (own.columns, own.batch_size) != (request.columns, request.batch_size):
            return False
        if own.allowed is None or request.allowed is None or own.allowed is request.allowed:
            return own.allowed is request.allowed
        return np.array_equal(own.allowed, request.allowed)

    def overlaps(self, request: Request) -> bool:
        own, other = self.request.columns, request.columns
        return own.start < other.stop and other.start < own.stop


class Scorer(abc.ABC):
    """Threads may share one, each with a shard of the columns."""

    inputs: Inputs
    lowest_wins = False

    def __init__(self, device: Context) -> None:
        self._device = device
        self._lock = threading.Condition()
        self._shards: list[_Shard] = []
        self._keeps_sides = True
        self._readers = 0  # the calls that may hold a side

    @abc.abstractmethod
    def form(self, first: Batch, batch_size: int, may_be_fixed: bool) -> tuple[int, type]:
        """The number of items, and the type of a score. Raises if such rows cannot be scored."""

    @abc.abstractmethod
    def _best(
        self, batch: Batch, request: Request, exclude: NDArray | None, side: Side | None
    ) -> Scores:
        """Items here count among those of the side, or without one from the first column."""

    @abc.abstractmethod
    def _prepare(self, batch: Batch, request: Request, room: int) -> Side | None:
        """None if it would not pay, or would take more than `room` bytes."""

    def _room(self) -> int:
        """The sides together take at most half of what the budget would have left without them."""
        kept = sum(each.side.size for each in self._shards if each.side)
        pools = [storage.stats(ctx) for ctx in {cpu(), self._device}]
        return (min(pool.budget - pool.in_use for pool in pools) - kept) // 2

    def _side(self, batch: Batch, request: Request) -> Side | None:
        with self._lock:
            if not self._keeps_sides or request.item_count() < request.k:
                return None
            if (shard := next((s for s in self._shards if s.serves(request)), None)) is None:
                # One job's shards never overlap, so these are left from a worker's earlier job.
                self._shards = [each for each in self._shards if not each.overlaps(request)]
                self._shards.append(shard := _Shard(request))
            shard.batches += 1
            if shard.batches == 2:  # a lone batch would not repay it
                shard.side = self._prepare(batch, request, self._room())
            return shard.side

    def _score(self, batch: Batch, request: Request, side: Side | None) -> Scores:
        columns, seen = request.columns, batch.seen
        rows, items = seen[(seen[:, 1] >= columns.start) & (seen[:, 1] < columns.stop)].T
        items, listed = items - columns.start, None if side is None else request.allowed
        if listed is not None:
            places = np.searchsorted(listed, items)
            is_listed = listed.take(places, mode="clip") == items
            rows, items = rows[is_listed], places[is_listed]
        parts = np.ones(len(rows), bool), (rows, items)
        shape = batch.rows, len(columns if listed is None else listed)
        exclude = nd.sparse.csr_matrix(parts, shape, self._device) if len(rows) else None
        best, values = self._best(batch, request, exclude, side)
        if best is not None:
            best = np.where(
                best < 0, best, (best if listed is None else listed[best]) + columns.start
            )
        return Scores(best, values)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        with self._lock:
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                self._lock.notify_all()

    def score(self, batch: Batch, request: Request) -> Scores:
        if self._keeps_sides:
            with self._reading(), contextlib.suppress(OutOfMemoryError):
                return self._score(batch, request, self._side(batch, request))
        # The batches need the sides' memory, which is free once no other thread reads them.
        with self._lock:
            self._keeps_sides, self._shards = False, []
            self._lock.wait_for(lambda: self._readers == 0)
        return self._score(batch, request, None)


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
_loaded: dict[Job, Scorer] = {}


def score_in_worker(job: Job, batch: Batch, request: Request) -> Scores:
    """A worker loads the model at its first task, so a replacement needs no setting up."""
    with _loading:
        if job not in _loaded:
            _loaded.clear()  # first, since the last job's sides may not fit this job's budget
            _loaded[job] = load(job)
        scorer = _loaded[job]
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
