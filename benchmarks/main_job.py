"""A (1000, 2997129) output of a row_sparse table of 16 stored rows, which all get looked up."""

import functools
import statistics
import time
from collections.abc import Iterator

import numpy as np
import torch

import mxpool as mx
from measure import Row, Work, left_out, race, seconds, share_of_limit, speedup, torch_device

TABLE_ROWS, STORED_ROWS, WIDTH, BATCH = 100_000, 16, 2_997_129, 1000
ROW_BYTES = 4 * WIDTH


class Job:
    def __init__(self, ctx: mx.Context) -> None:
        rng = np.random.default_rng(0)
        self.ctx = ctx
        rows = rng.random((STORED_ROWS, WIDTH), np.float32)
        self.slots = rng.integers(STORED_ROWS, size=10 * BATCH)
        self.weight = mx.nd.sparse.row_sparse_array(
            (rows, np.arange(STORED_ROWS) * 6000), shape=(TABLE_ROWS, WIDTH), ctx=ctx
        )
        # The peer is spared the sparse lookup, and gets NumPy's huge pages.
        self.table = torch.from_numpy(rows).to(torch_device(ctx))
        self.torch_slots = torch.from_numpy(self.slots[:BATCH]).to(torch_device(ctx))

    def output(self, batch: int = BATCH) -> mx.nd.NDArray:
        ids = mx.nd.array(self.slots[:batch] * 6000, self.ctx)
        return mx.nd.contrib.SparseEmbedding(ids, self.weight, TABLE_ROWS, WIDTH)

    def stream(self) -> None:
        for _ in self.output().iter_chunks():
            pass

    def stream_with_torch(self, buffer: torch.Tensor, on_host: torch.Tensor | None) -> None:
        for slots in self.torch_slots.split(len(buffer)):
            torch.index_select(self.table, 0, slots, out=buffer)
            if on_host is not None:
                on_host.copy_(buffer, non_blocking=True)


def ten_values(job: Job) -> Iterator[Row]:
    for batch in (BATCH, 10 * BATCH):
        out, host = job.output(batch), mx.cpu()
        out[1][:10].as_in_context(host)
        before = mx.storage.stats(job.ctx).committed
        times = []
        for _ in range(5000):
            start = time.perf_counter()
            out[1][:10].as_in_context(host)
            times.append(time.perf_counter() - start)
        median, growth = statistics.median(times), mx.storage.stats(job.ctx).committed - before
        met = median < 100e-6 and growth == 0
        note = f"memory grew by {growth} bytes"
        yield Row(f"out[1][:10], batch {batch}", "mxpool", median, "s", note, "100 µs", met)

    needed = BATCH * ROW_BYTES
    if mx._core.memory_info(job.ctx._key)[0] > 1.2 * needed:
        eager = seconds(lambda: job.table.index_select(0, job.torch_slots)[1][:10].cpu(), job.ctx)
        yield Row(f"out[1][:10], batch {BATCH}", "PyTorch, eager", eager, "s", "11.2 GiB")
    else:
        left_out("PyTorch, eager", "it needs 11.2 GiB")


def whole_output(job: Job) -> Iterator[Row]:
    work, on_gpu = "the whole output, streamed", job.ctx.device_type == "gpu"
    entrants: dict[str, Work] = {"mxpool": job.stream}
    for rows in (1, 4):
        buffer = torch.from_numpy(np.zeros((rows, WIDTH), np.float32)).to(job.table.device)
        on_host = torch.empty((rows, WIDTH), pin_memory=True) if on_gpu else None
        name = f"PyTorch, {rows} rows a chunk"
        entrants[name] = functools.partial(job.stream_with_torch, buffer, on_host)
    peers = list(entrants)[1:]
    # What limits it: the link on a GPU, and on the host, reading the weights from memory.
    pinned = torch.empty(job.table.shape, pin_memory=True) if on_gpu else None
    entrants["limit"] = lambda: [
        job.table.sum() if pinned is None else pinned.copy_(job.table) for _ in range(16)
    ]

    times = race(entrants, job.ctx, rounds=7)
    limit = times["limit"] * BATCH / (16 * STORED_ROWS)
    fastest = min(times[name] for name in peers)
    yield speedup(work, times["mxpool"], fastest, 1.0 if on_gpu else 1.3)
    yield from (Row(work, name, times[name], "s") for name in peers)
    yield Row(work, "pinned cudaMemcpy" if on_gpu else "only reading as much", limit, "s")
    if on_gpu:
        yield share_of_limit(work, times["mxpool"], limit, 90)


def budget_sweep(job: Job) -> Iterator[Row]:
    job.ctx.empty_cache()
    live = mx.storage.stats(job.ctx).committed
    for spare_mib in (2, 8, 64, 1024):
        mx.storage.set_budget(job.ctx, live + (spare_mib << 20))
        mx.storage.reset_peak(job.ctx)
        median = race({"": job.stream}, job.ctx, rounds=3)[""]
        note = f"peak {mx.storage.stats(job.ctx).peak_committed / 2**20:.1f} MiB"
        yield Row(f"streamed, budget of weights + {spare_mib} MiB", "mxpool", median, "s", note)


def run(ctx: mx.Context) -> Iterator[Row]:
    before = mx.storage.stats(ctx).budget
    mx.storage.set_budget(ctx, "256MiB")
    job = Job(ctx)
    yield from ten_values(job)
    yield from whole_output(job)
    yield from budget_sweep(job)
    mx.storage.set_budget(ctx, before)
