"""Threads that mix everything. MXPOOL_SOAK_SECONDS makes it run for that long."""

import collections
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxpool as mx
from support import EMULATED, MiB, assert_same

nd = mx.nd
THREADS, ITEMS, DEPTH = 4, 4000, 8
STEPS = 25 if EMULATED else 300


class Worker:
    """Has a table of its own to write to, mirrored in NumPy, and shares the queries."""

    def __init__(self, ctx, seed, queries):
        self.ctx, self.rng, self.queries = ctx, np.random.default_rng(seed), queries
        self.mirror = self.numbers(ITEMS, DEPTH)
        self.table = nd.array(self.mirror, ctx)
        self.done = collections.Counter()

    def numbers(self, *shape):
        return np.float32(self.rng.integers(-20, 20, shape))

    def scores(self):
        return nd.dot(
            self.queries, self.table, transpose_b=True
        ), self.queries.asnumpy() @ self.mirror.T

    def look_up(self):
        ids = self.rng.integers(ITEMS, size=self.rng.integers(1, 20_000))
        assert_same(nd.take(self.table, nd.array(ids, self.ctx)), self.mirror[ids])

    def top_k(self):
        (scores, expected), k = self.scores(), int(self.rng.integers(1, 50))
        assert_same(
            nd.topk(scores, k=k, dtype="int64"), np.argsort(-expected, kind="stable")[:, :k]
        )

    def write_under_a_lazy_result(self):
        (scores, expected), row, values = (
            self.scores(),
            self.rng.integers(ITEMS),
            self.numbers(DEPTH),
        )
        self.table[row] = values
        self.mirror[row] = values
        assert_same(scores[:, row], expected[:, row])

    def be_refused(self):
        with pytest.raises(mx.OutOfMemoryError):
            self.table.reshape(1, -1).broadcast_to((10_000, 0)).materialize()

    def hold_a_block(self):
        self.held = None
        self.held = nd.ones(int(self.rng.integers(1, MiB)), self.ctx)

    def change_the_budget(self):
        mx.storage.set_budget(self.ctx, int(self.rng.integers(6, 48)) * MiB)

    def run(self):
        jobs = [
            self.look_up,
            self.top_k,
            self.write_under_a_lazy_result,
            self.be_refused,
            self.hold_a_block,
            self.change_the_budget,
        ]
        for _ in range(STEPS):
            job = jobs[self.rng.integers(len(jobs))]
            try:
                job()
                self.done[job.__name__] += 1
            except mx.MXNetError as error:
                if not isinstance(error, mx.OutOfMemoryError) and job != self.change_the_budget:
                    raise
                self.done["refusals"] += 1
            stats = mx.storage.stats(self.ctx)
            assert stats.in_use <= stats.committed <= stats.budget
        self.held = None
        assert_same(self.table, self.mirror)
        return self.done


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_flat_memory_and_exact_accounting(ctx):
    before, done, resident = mx.storage.stats(ctx), collections.Counter(), []
    deadline = time.monotonic() + float(os.environ.get("MXPOOL_SOAK_SECONDS", 0))
    with ThreadPoolExecutor(THREADS) as pool:
        while len(resident) < 3 or time.monotonic() < deadline:
            mx.storage.set_budget(ctx, before.committed + 48 * MiB)
            queries = nd.array(np.arange(12 * DEPTH).reshape(12, DEPTH) % 7)
            workers = [Worker(ctx, THREADS * len(resident) + i, queries) for i in range(THREADS)]
            done += sum(pool.map(Worker.run, workers), collections.Counter())
            del workers, queries
            ctx.empty_cache()
            resident.append(resident_bytes())
    after = mx.storage.stats(ctx)
    print(
        dict(done), "resident MiB:", [each // MiB for each in resident[:: len(resident) // 9 + 1]]
    )
    assert len(set(done) - {"refusals"}) == 6
    assert after.in_use == before.in_use
    assert after.num_allocs - before.num_allocs == after.num_frees - before.num_frees > 0
    assert after.num_bad_frees == before.num_bad_frees
    assert resident[-1] - resident[0] < 32 * MiB
