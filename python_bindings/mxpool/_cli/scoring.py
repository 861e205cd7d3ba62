"""Scores one batch, in this process or in a worker's."""

import dataclasses
import functools
import threading
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .. import _core, nd, storage
from .._errors import InvalidValueError
from .._executor import Executor
from ..context import Context, cpu
from ..nd import NDArray, _pickling
from .batches import Batch
from .checkpoint import Checkpoint, Source
from .spool import Pairs


class Scores(NamedTuple):
    items: npt.NDArray[np.int64] | None  # None for a range of columns
    values: npt.NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Job:
    source: Source
    fingerprints: tuple[tuple[str, int], ...]
    device: Context
    budget: str | None
    threads: int | None

    @staticmethod
    def of(source: Source, device: Context, budget: str | None, threads: int | None) -> "Job":
        paths = [path for path in (source.symbol_path, source.params_path) if path]
        fingerprints = tuple((path, _core.MappedFile(path).fingerprint()) for path in paths)
        return Job(source, fingerprints, device, budget, threads)


class Scorer:
    def __init__(self, job: Job) -> None:
        if job.budget is not None:
            for ctx in {cpu(), job.device}:
                storage.set_budget(ctx, job.budget)
        if job.threads is not None:
            storage.set_num_threads(job.threads)
        self.model = Checkpoint(job.source)
        for path, fingerprint in job.fingerprints:
            _pickling.open_same_file(path, fingerprint)
        if len(names := self.model.symbol.list_outputs()) != 1:
            raise InvalidValueError(
                f"the graph has the outputs {', '.join(names)}; choose one with --node"
            )
        self._executor = Executor(
            self.model.symbol, self.model.params, self.model.inputs, job.device
        )

    def _array(self, name: str, given: Any) -> NDArray:
        array: NDArray
        if isinstance(given, tuple):
            array = nd.sparse.csr_matrix(
                given[:3], (len(given[2]) - 1, given[3]), cpu(), np.float32
            )
        else:
            keeps = self.model.usages[name].holds_ids and given.dtype in (np.int64, np.float64)
            array = nd.array(given, cpu(), given.dtype if keeps else np.float32)
        return self._executor.converted(name, array, np.float32)

    def output(self, batch: Batch) -> NDArray:
        """Lazy, with one row for each of the batch's."""
        (output,) = self._executor.run(
            {name: self._array(name, given) for name, given in batch.inputs.items()}
        )
        if output.shape[:1] != (batch.rows,):
            raise InvalidValueError(
                f"the output has shape {output.shape} for {batch.rows} rows of input; "
                "choose one with a row for each with --node"
            )
        return (output if output.stype == "default" else output.tostype("default")).reshape(0, -1)

    def score(self, batch: Batch, seen: Pairs, columns: range, k: int | None) -> Scores:
        scores = self.output(batch)[:, columns.start : columns.stop]
        if k is None:
            return Scores(None, scores.asnumpy())
        rows, items = seen[(seen[:, 1] >= columns.start) & (seen[:, 1] < columns.stop)].T
        parts = np.ones(len(rows), bool), (rows, items - columns.start)
        exclude = nd.sparse.csr_matrix(parts, scores.shape, scores.context) if len(rows) else None
        values, found = nd.topk(
            scores, k=min(k, len(columns)), ret_typ="both", dtype="int64", exclude=exclude
        )
        best = found.asnumpy()
        return Scores(np.where(best < 0, best, best + columns.start), values.asnumpy())


_loading = threading.Lock()
_scorer_for = functools.lru_cache(maxsize=1)(Scorer)


def score_in_worker(job: Job, batch: Batch, seen: Pairs, columns: range, k: int | None) -> Scores:
    """A worker loads the model at its first task, so a replacement needs no setting up."""
    with _loading:
        scorer = _scorer_for(job)
    return scorer.score(batch, seen, columns, k)


def merge(shards: list[Scores], k: int | None) -> Scores:
    """The shards come in the order of their columns. Empty slots go last, and NaN just before."""
    values = np.concatenate([shard.values for shard in shards], axis=1)
    if k is None:
        return Scores(None, values)
    items = np.concatenate([shard.items for shard in shards if shard.items is not None], axis=1)
    falling = -values if values.dtype.kind == "f" else ~values
    order = np.lexsort((items, falling, items < 0))[:, :k]
    return Scores(np.take_along_axis(items, order, 1), np.take_along_axis(values, order, 1))
