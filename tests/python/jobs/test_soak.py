"""Threads that mix everything. MXPOOL_SOAK_SECONDS makes it run for that long."""

import collections
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxpool as mx
from frameworks import RUN, WORKLOADS, needs, python
from support import EMULATED, MiB, assert_same, host_only

nd = mx.nd
THREADS, ITEMS, DEPTH = 4, 4000, 8
SECONDS = float(os.environ.get("MXPOOL_SOAK_SECONDS", 0))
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

    def train_some_rows(self):
        ids, pull = self.rng.integers(ITEMS, size=50), self.numbers(50, DEPTH)
        self.table.attach_grad(stype="row_sparse")
        with mx.autograd.record():
            rows = nd.Embedding(nd.array(ids, self.ctx), self.table, ITEMS, DEPTH, sparse_grad=True)
            loss = rows * pull
        loss.backward()
        nd.sgd_update(self.table, self.table.grad, lr=1, out=self.table)
        np.subtract.at(self.mirror, ids, pull)

    def differentiate_a_softmax(self):
        data, labels = self.numbers(12, DEPTH) / 256, self.rng.integers(ITEMS, size=12)
        self.table.attach_grad()
        with mx.autograd.record():
            loss = nd.linear_cross_entropy(data, self.table, labels)
        loss.backward()
        errors = np.exp(np.float64(data) @ self.mirror.T)
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(12), labels] -= 1
        np.testing.assert_allclose(self.table.grad.asnumpy(), errors.T @ data, atol=1e-5)

    def update_an_index(self):
        index, table, rows = (
            mx.search.Index(self.mirror),
            self.mirror.copy(),
            self.numbers(3, DEPTH),
        )
        index.update([5, 50, 500], 2 * rows)
        table[[5, 50, 500]] = 2 * rows
        assert_same(index.topk(rows, 5)[1], np.argsort(-rows @ table.T, kind="stable")[:, :5])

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
            self.train_some_rows,
            self.differentiate_a_softmax,
            self.update_an_index,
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
    deadline = time.monotonic() + SECONDS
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
    assert len(set(done) - {"refusals"}) == 9
    assert after.in_use == before.in_use
    assert after.num_allocs - before.num_allocs == after.num_frees - before.num_frees > 0
    assert after.num_bad_frees == before.num_bad_frees
    assert resident[-1] - resident[0] < 32 * MiB


@host_only
@needs("torch")
@needs("tensorflow")
def test_frameworks_share_a_budget_with_flat_memory():
    names, script = ("numpy", "torch", "tensorflow"), WORKLOADS.with_name("soak.py")
    # On Intel's processors, PyTorch's BLAS keeps 90 MiB of buffers for these threads.
    result = python(*RUN, "--budget", "192MiB", script, SECONDS, *names, timeout=600 + SECONDS)
    report = json.loads(result.stdout)
    rounds = report["rounds"][1:]  # in the first, the frameworks set themselves up
    resident = [each["resident"] // MiB for each in rounds]
    print(report["done"], "resident MiB:", resident[:: len(resident) // 9 + 1])
    assert len(report["done"]) == 6
    assert min(report["served"]) > 0
    assert report["bad_frees"] == 0
    assert rounds[-1]["in_use"] - rounds[0]["in_use"] < MiB
    assert resident[-1] - resident[0] < 64
