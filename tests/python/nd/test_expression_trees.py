"""Random expressions against float64 NumPy, and expressions that are long or deeply shared."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from support import (
    EMULATED,
    ON_GPU,
    WIDTH,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    from_chunks,
    gpu_only,
    huge_lookup,
    spare_budget,
    threads,
)

nd = mx.nd


def softmax(x, axis):
    exps = np.exp(x - x.max(axis, keepdims=True))
    return exps / exps.sum(axis, keepdims=True)


class Grower:
    """Makes an expression of a given shape, and its values, which stay near 1."""

    def __init__(self, seed):
        self.rng, self.made = np.random.default_rng(seed), {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def leaf(self, rows, columns):
        values = self.rng.standard_normal((rows, columns)).astype(np.float32)
        values[self.rng.random(rows) < 0.2] = 0
        stored = array(values, self.pick(None, None, mx.cpu()) if ON_GPU else None)
        stored = stored.tostype(self.pick("default", "default", "row_sparse", "csr"))
        dense = stored.tostype("default")
        return dense if dense.context == mx.current_context() else dense + nd.zeros(
            1
        ), values.astype(np.float64)

    def grow(self, rows, columns, depth):
        if (rows, columns) in self.made and self.rng.random() < 0.2:
            return self.made[rows, columns]
        steps = [
            self.unary,
            self.binary,
            self.product,
            self.csr_product,
            self.normalised,
            self.joined,
            self.sliced,
            self.transposed,
            self.taken,
            self.pooled,
        ]
        result = (
            self.pick(*steps)(rows, columns, depth - 1) if depth > 0 else self.leaf(rows, columns)
        )
        self.made[rows, columns] = result
        return result

    def unary(self, *size):
        a, x = self.grow(*size)
        return self.pick(
            (a.tanh(), np.tanh(x)),
            (a.relu(), np.maximum(x, 0)),
            (1 - a / 2, 1 - x / 2),
            (a.clip(-1, 1).exp(), np.exp(x.clip(-1, 1))),
        )

    def binary(self, rows, columns, depth):
        (a, x), (b, y) = (
            self.grow(rows, columns, depth),
            self.grow(self.pick(rows, rows, 1), self.pick(columns, columns, 1), depth),
        )
        return self.pick(
            (a + b, x + y), (b * a.tanh(), y * np.tanh(x)), (nd.maximum(a, b), np.maximum(x, y))
        )

    def product(self, rows, columns, depth):
        inner, flipped = self.pick(1, 5, 33, 270), self.pick(False, True)
        (a, x), (b, y) = (
            self.grow(rows, inner, depth),
            self.grow(*((columns, inner) if flipped else (inner, columns)), depth - 1),
        )
        return nd.dot(a, b, transpose_b=flipped) / inner, x @ (y.T if flipped else y) / inner

    def csr_product(self, rows, columns, depth):
        x = (self.rng.random((rows, 40)) < 0.1) * self.rng.random((rows, 40), np.float32)
        b, y = self.grow(40, columns, depth)
        return nd.dot(array(x).tostype("csr"), b), x @ y

    def normalised(self, *size):
        (a, x), axis = self.grow(*size), self.pick(0, 1, 1)
        return self.pick(
            (a.softmax(axis=axis), softmax(x, axis)),
            (a - a.max(axis, keepdims=True), x - x.max(axis, keepdims=True)),
        )

    def joined(self, rows, columns, depth):
        axis = self.pick(0, 1)
        if (length := (rows, columns)[axis]) < 2:
            return self.grow(rows, columns, depth)
        cut = int(self.rng.integers(1, length))
        parts = [
            self.grow(*((n, columns) if axis == 0 else (rows, n)), self.pick(0, depth))
            for n in (cut, length - cut)
        ]
        return nd.concat(*(a for a, _ in parts), dim=axis), np.concatenate(
            [x for _, x in parts], axis
        )

    def sliced(self, rows, columns, depth):
        a, x = self.grow(rows + 3, 2 * columns, depth)
        key = self.pick(np.s_[3:, ::2], np.s_[-2:1:-1, columns:])
        return a[key], x[key]

    def transposed(self, rows, columns, depth):
        a, x = self.grow(columns, rows, depth)
        return self.pick((a.T, x.T), (a.reshape(rows, columns), x.reshape(rows, columns)))

    def taken(self, rows, columns, depth):
        axis, length = self.pick(0, 1), self.pick(1, 30)
        a, x = self.grow(*((length, columns) if axis == 0 else (rows, length)), depth)
        ids = self.rng.integers(length, size=(rows, columns)[axis])
        return a.take(array(ids), axis), x.take(ids, axis)

    def pooled(self, rows, columns, depth):
        a, x = self.grow(rows, 3 * columns, depth)
        return a.reshape(rows, 3, columns).mean(1), x.reshape(rows, 3, columns).mean(1)


@pytest.mark.parametrize("seed", range(25 if EMULATED else 150))
def test_random_trees(seed):
    grower = Grower(seed)
    rows, columns = grower.pick((70, 90), (9, 600), (300, 17), (1, 1100))
    result, expected = grower.grow(rows, columns, 3 if EMULATED else 4)
    whole = result.asnumpy()
    np.testing.assert_allclose(whole, expected, rtol=1e-4, atol=1e-4)
    assert_same_bits(pickle.loads(pickle.dumps(result)), whole)
    picks = grower.rng.integers(columns, size=5)
    key = grower.pick(np.s_[rows // 2 :, 3:15], np.s_[::-3, ::5], np.s_[:, picks], np.s_[-1:, -1:])
    with (
        spare_budget(4 * MiB if ON_GPU else grower.pick(MiB, 2 * MiB)),
        threads(grower.pick(1, 2, 5)),
    ):
        assert_same_bits(result[key], whole[key])
        assert_same_bits(from_chunks(result), whole)
        assert_same(result.topk(k=3, dtype="int64"), np.argsort(-whole, 1, kind="stable")[:, :3])


def test_a_chain_of_100000_additions(ctx):
    count = 2000 if EMULATED else 100_000
    x, y = nd.zeros(5000), nd.ones(5000)
    with spare_budget(4 * MiB if ON_GPU else MiB):
        for _ in range(count):
            x = x + y
        assert_same(x, np.full(5000, count, np.float32))


def test_a_chain_lets_go_of_its_operands():
    x = nd.zeros(MiB // 2)
    with spare_budget(20 * MiB):
        for _ in range(20):
            x = x + nd.ones(MiB // 2)
        assert x[-1].asscalar() == 20


def test_a_deeply_shared_expression_too_large_to_store():
    """It reaches its lookup 2^60 times, so only linear time ever ends."""
    x = huge_lookup()
    with spare_budget(16 * MiB):
        for _ in range(60):
            x = (x + x) / 2
        assert x.is_lazy
        assert_same(x[1, :50_000], np.arange(1, 50_001, dtype=np.float32))


def test_deep_residual_layers_before_a_wide_one_stay_lazy():
    x, weight = nd.ones((1000, 8)), nd.array(np.eye(8))
    for _ in range(50):
        x = (x + nd.dot(x, weight).relu()) / 2
    out = nd.dot(x, nd.ones((8, 1)).broadcast_to((8, WIDTH)))
    assert out.is_lazy
    assert_same(out[999, -3:], np.float32([8, 8, 8]))


@gpu_only
def test_what_tiles_share_is_computed_once_for_a_read(ctx):
    """Both weights are on the host, so they are sent each time that they are needed."""
    hidden, items = nd.ones((64, 1024), mx.cpu()), nd.ones((20_000, 64), mx.cpu())
    layer = nd.FullyConnected(nd.ones((80, 1024)), hidden, no_bias=True, num_hidden=64).tanh()
    out = nd.FullyConnected(layer, items, no_bias=True, num_hidden=20_000)
    assert layer.is_lazy
    assert bytes_sent_for(ctx, lambda: out.topk(k=1)) < 4 * (hidden.size + items.size) + 4096


def test_overlapping_slices_of_what_is_shared():
    x = huge_lookup()
    for _ in range(40):
        x = (x[:, 1:] + x[:, :-1]) / 2
    assert_same(x[1, :10], np.arange(21, 31, dtype=np.float32))


def test_nested_reductions_need_little_scratch():
    size = 260 if EMULATED else 300
    cube = (
        nd.ones((size, 1, 1)) + nd.ones((1, size, 1)) + nd.zeros((1, 1, 20 if EMULATED else size))
    )
    with spare_budget(2 * MiB):
        assert cube.sum().asscalar() == 2 * cube.size


def bytes_sent_for(ctx, work, spare=4 * MiB):
    before = mx.storage.stats(ctx).bytes_to_device
    with spare_budget(spare):
        work()
    return mx.storage.stats(ctx).bytes_to_device - before


@gpu_only
def test_a_lazy_item_table_is_computed_once_for_the_whole_batch(ctx):
    """One block of it takes more scratch than a tile may have, however few rows there are."""
    words = nd.ones((600, 32, 64), mx.cpu())
    items = (words * nd.ones(1)).tanh().mean(axis=1)
    out = nd.dot(nd.ones((40, 64)), items, transpose_b=True)
    assert bytes_sent_for(ctx, lambda: out.topk(k=1)) < 1.1 * 4 * words.size


@gpu_only
def test_a_small_costly_step_inside_a_weight_is_computed_once(ctx):
    table = nd.ones((80_000, 16), mx.cpu())
    gram = nd.dot((table * nd.ones(1)).T, table)
    assert gram.is_lazy
    out = nd.dot(nd.ones((2, 16)), nd.dot(table, gram), transpose_b=True)
    assert bytes_sent_for(ctx, lambda: out.topk(k=1)) < 3.1 * 4 * table.size


def test_a_long_chain_does_not_compute_all_rows_of_a_wide_array():
    x = huge_lookup(10**6)[:, :100_000]
    for _ in range(12):
        x = x - x.min(axis=1, keepdims=True)
    assert_same(x[1, :3], np.float32([0, 1, 2]))
