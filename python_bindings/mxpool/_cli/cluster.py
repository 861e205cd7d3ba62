"""Scores batches on a Dask cluster, and hands them back in order."""

import collections
import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from .._checks import import_extra
from .._errors import MXNetError
from .batches import Batch
from .scoring import Job, Scores, merge, score_in_worker
from .spool import Pairs

_SECONDS_TO_CONNECT = 30
_TASKS_AHEAD_OF_A_THREAD = 2


@contextlib.contextmanager
def connect(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    distributed = import_extra("distributed", "dask")
    with contextlib.ExitStack() as stack:
        if scheduler is None:
            scheduler = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    memory_limit=0,  # Dask's would count the mapped files; the budget is the limit
                    silence_logs=logging.CRITICAL,
                )
            )
        client = stack.enter_context(distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT))
        try:
            client.wait_for_workers(1, timeout=_SECONDS_TO_CONNECT)
            yield client
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.TimeoutError,
        ) as error:
            raise MXNetError(f"the cluster could not do the work: {error}") from None


def scores(
    client: Any,
    job: Job,
    batches: Iterable[tuple[Batch, Pairs]],
    columns: range,
    k: int | None,
    shards: int,
) -> Iterator[tuple[Batch, Scores]]:
    """Dask runs again what a lost worker had. Only a few batches are out at any time."""
    shards = min(shards, len(columns))
    bounds = [columns.start + len(columns) * i // shards for i in range(shards + 1)]
    waiting: collections.deque[tuple[Batch, list[Any]]] = collections.deque()

    def oldest() -> tuple[Batch, Scores]:
        batch, futures = waiting.popleft()
        return batch, merge([future.result() for future in futures], k)

    for batch, seen in batches:
        threads = client.nthreads()
        futures = []
        for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
            # A shard keeps to the same workers, which then read only their part of the table.
            home = sorted(threads)[number % max(len(threads), 1) :: shards] if shards > 1 else []
            where = {"workers": home, "allow_other_workers": True} if home else {}
            work = job, Batch(batch.rows, batch.inputs), seen, range(start, stop), k
            futures.append(client.submit(score_in_worker, *work, pure=False, **where))
        waiting.append((batch, futures))
        while len(waiting) > _TASKS_AHEAD_OF_A_THREAD * max(sum(threads.values()), 1):
            yield oldest()
    while waiting:
        yield oldest()
