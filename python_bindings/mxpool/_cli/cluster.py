"""Scores batches on a Dask cluster, and hands them back in order."""

import asyncio
import collections
import contextlib
import dataclasses
import itertools
import logging
import signal
from collections.abc import Iterable, Iterator
from typing import Any, cast

from .._checks import import_extra
from .._errors import MXNetError
from .batches import Batch
from .scoring import Job, Request, Results, Scores, merge, score_in_worker

_SECONDS_TO_CONNECT = 30
_TASKS_AHEAD_OF_A_THREAD = 2


def _start_workers(distributed: Any, count: int | None) -> Any:
    # They inherit this, and so leave Ctrl-C to the process that closes them.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # Dask's would count the mapped files; the budget is the limit
            silence_logs=logging.CRITICAL,
        )
    finally:
        signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def connect(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    distributed = import_extra("distributed", "dask")
    with contextlib.ExitStack() as stack:
        if scheduler is None:
            scheduler = stack.enter_context(_start_workers(distributed, workers))
        client = stack.enter_context(distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT))
        try:
            client.wait_for_workers(1, timeout=_SECONDS_TO_CONNECT)
            yield client
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.TimeoutError,
        ) as error:
            raise MXNetError(f"the cluster could not do the work: {error!r}") from None


class _Task:
    """A shard of a batch. It keeps to its `home` workers, which then read only their part."""

    def __init__(self, client: Any, work: tuple[Job, Batch, Request], home: list[str]) -> None:
        self._client, self._work = client, work
        self._submit(home)

    def _submit(self, home: list[str]) -> None:
        where = {"workers": home, "allow_other_workers": True} if home else {}
        self._future = self._client.submit(score_in_worker, *self._work, pure=False, **where)
        self._home = set(home)

    def result(self) -> Scores:
        seconds = 1
        while True:
            try:
                return cast(Scores, self._future.result(timeout=seconds if self._home else None))
            except asyncio.TimeoutError:
                if self._future.status == "error":
                    raise
                seconds *= 2  # fetching a result starts afresh each time
                # Dask never wakes a task whose home was lost while there was no other worker.
                if self._home.isdisjoint(self._client.nthreads()):
                    self._submit([])


def scores(
    client: Any, job: Job, batches: Iterable[Batch], request: Request, shards: int
) -> Results:
    """Dask runs again what a lost worker had. Only a few batches are out at any time."""
    columns = request.columns
    shards = min(shards, len(columns))
    bounds = [columns.start + len(columns) * i // shards for i in range(shards + 1)]
    waiting: collections.deque[tuple[Batch, list[_Task]]] = collections.deque()

    def oldest() -> tuple[Batch, Scores]:
        batch, tasks = waiting.popleft()
        return batch, merge([task.result() for task in tasks], request.k, request.lowest_wins)

    for batch in batches:
        threads, tasks = client.nthreads(), []
        sent = dataclasses.replace(batch, labels=[], held_out=batch.held_out[:0])
        for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
            home = sorted(threads)[number % max(len(threads), 1) :: shards] if shards > 1 else []
            tasks.append(_Task(client, (job, sent, request.within(range(start, stop))), home))
        waiting.append((batch, tasks))
        while len(waiting) > _TASKS_AHEAD_OF_A_THREAD * max(sum(threads.values()), 1):
            yield oldest()
    while waiting:
        yield oldest()
