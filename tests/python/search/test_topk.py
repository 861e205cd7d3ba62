"""topk and rank against a full sort by NumPy."""

import numpy as np
import pytest

import mxpool as mx
from support import (
    DTYPES,
    EMULATED,
    ON_GPU,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    normal,
    run_python,
    spare_budget,
    threads,
)

nd = mx.nd
ITEMS = 2100 if EMULATED else 20_011


def order_of(row, seen=(), ascending=False):
    values = row.astype(np.float64) if row.dtype != np.int64 else row
    order = np.argsort(
        values if ascending else ~values if row.dtype == np.int64 else -values, kind="stable"
    )
    return order[~np.isin(order, list(seen))]


def check(scores, k, seen=None, ascending=False):
    whole = scores.asnumpy()
    values, indices = nd.topk(
        scores, k=k, ret_typ="both", dtype="int64", exclude=seen, is_ascend=ascending
    )
    rows = whole.reshape(-1, whole.shape[-1])
    expected = np.stack(
        [order_of(row, seen[i] if seen else (), ascending)[:k] for i, row in enumerate(rows)]
    )
    expected = expected.reshape(*whole.shape[:-1], k)
    assert_same(indices, expected)
    assert_same_bits(values, np.take_along_axis(whole, expected, -1))


def product(rows=15, depth=16, scale=1.0, items=ITEMS):
    queries = normal(0, rows, depth) * np.float32(scale)
    queries[rows // 2] = 0  # a user who is not known, and all of whose scores tie
    return nd.FullyConnected(
        array(queries), array(normal(1, items, depth)), no_bias=True, num_hidden=items
    )


def seen_with_the_best(scores):
    rng = np.random.default_rng(2)
    return [
        [*order_of(row)[:9:2], *rng.integers(len(row), size=i)]
        for i, row in enumerate(scores.asnumpy())
    ]


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("k", [1, 10, 300])
@pytest.mark.parametrize("ascending", [False, True])
def test_fused_product(k, ascending):
    scores = product()
    check(scores, k, None, ascending)
    check(scores + array(normal(3, ITEMS)), k, seen_with_the_best(scores), ascending)


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sigmoid", "tanh", "exp"])
@pytest.mark.parametrize("scale", [1e-7, 0.2, 40])
def test_a_function_that_merges_scores_gives_what_the_unfused_route_gives(name, scale):
    scores = getattr(product(9, scale=scale), name)()
    check(scores, 10, seen_with_the_best(scores))
    check(scores[1:, 3:], 3, None, ascending=True)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("spare", [4 * MiB] if ON_GPU else [MiB // 16, MiB, 64 * MiB])
def test_any_budget_and_threads(count, spare):
    scores = product(4 if EMULATED else 130, 70)
    probabilities = scores.softmax()
    whole = probabilities.asnumpy()
    with threads(count), spare_budget(spare):
        values, indices = nd.topk(probabilities, k=20, ret_typ="both", dtype="int64")
    assert_same(indices, np.stack([order_of(row)[:20] for row in whole]))
    assert_same_bits(values, np.take_along_axis(whole, indices.asnumpy(), 1))


def test_what_lies_between_top_k_and_its_product():
    scores = product(12)
    for view in (
        scores[3],
        scores[::-2, 5::3],
        scores.reshape(3, 4, -1),
        scores.astype("float16"),
        scores.T[:50],
        product(3, 300),
    ):
        check(view, 7)
    joined = nd.concat(scores[:5].softmax(), array(normal(4, 2, ITEMS)), scores, dim=0)
    check(joined, 7, seen_with_the_best(joined))


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("kind", ["rising", "falling", "equal", "special"])
def test_awkward_scores(kind):
    special = np.random.default_rng(0).choice(
        np.float32([np.nan, np.nan, -np.inf, np.inf, 0, -1]), ITEMS
    )
    special[40:] = np.where(special[40:] > -np.inf, np.nan, special[40:])
    bias = {
        "rising": np.arange(ITEMS),
        "falling": -np.arange(ITEMS),
        "equal": np.ones(ITEMS),
        "special": special,
    }[kind]
    scores = nd.FullyConnected(nd.zeros((9, 2)), nd.ones((ITEMS, 2)), nd.array(bias), ITEMS)
    for ascending in (False, True):
        check(scores, 50, None, ascending)
        check(scores.materialize(), 50, None, ascending)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_and_a_full_sort(dtype):
    values = (100 * normal(0, 3, 700)).astype(np.int64).astype(dtype)
    if dtype == "int64":
        values[0, :4] = [-(2**63), 2**63 - 1, 2**53 + 1, 2**53]
    for ascending in (False, True):
        check(array(values), 700, None, ascending)


def test_negative_zero_ties_and_keeps_its_sign():
    check(nd.array([-0.0, 0.0, -1, -0.0]), 3)


def test_other_axes_and_the_mask():
    values = normal(0, 4, 50, 3)
    expected = np.argsort(-values, 1)[:, :5]
    assert_same(nd.topk(array(values), 1, 5, dtype="int64"), expected)
    mask = np.zeros_like(values, bool)
    np.put_along_axis(mask, expected, 1, 1)
    assert_same(nd.topk(array(values), 1, 5, "mask"), mask)
    assert_same(nd.topk(nd.array([3, 2, 1]), k=3, ret_typ="mask", exclude=[0]), np.bool_([0, 1, 1]))


def test_exclusions_in_each_form():
    sparse = pytest.importorskip("scipy.sparse")
    scores, mask = nd.array([[5, 4, 3], [1, 2, 3]]), np.float32([[1, 0, 0], [0, 0, 2]])
    for seen in (
        [[0], [2]],
        [{0}, (2, 2)],
        np.int32([[0], [2]]),
        sparse.coo_matrix(mask),
        array(mask, mx.cpu()).tostype("csr"),
    ):
        assert_same(nd.topk(scores, exclude=seen), np.float32([[1], [1]]))


def test_empty_slots_come_after_nan():
    scores = nd.array([[np.nan, 1, -np.inf, 2]])
    values, indices = nd.topk(scores, k=4, ret_typ="both", exclude=[[1]], is_ascend=True)
    assert_same(indices, np.float32([[2, 3, 0, -1]]))
    assert_same(values, np.float32([[-np.inf, 2, np.nan, np.inf]]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_rank(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-3, 3, (70, 600)).astype(dtype)
    if dtype != "int32":
        values[rng.random(values.shape) < 0.2] = np.nan
    items, seen = rng.integers(600, size=70), [rng.integers(600, size=3 * i) for i in range(70)]
    orders = [
        order_of(row, set(own) - {item}) for row, own, item in zip(values, seen, items, strict=True)
    ]
    keys = np.nan_to_num(values.astype(np.float64), nan=-9)
    expected = {
        "index": [list(order).index(item) for order, item in zip(orders, items, strict=True)],
        "optimistic": [np.sum(keys[i, orders[i]] > keys[i, items[i]]) for i in range(70)],
        "pessimistic": [np.sum(keys[i, orders[i]] >= keys[i, items[i]]) - 1 for i in range(70)],
    }
    for ties, ranks in expected.items():
        assert_same(nd.rank(array(values), array(items), seen, ties), np.int64(ranks))


def test_rank_agrees_with_top_k_on_a_lazy_softmax():
    scores = product(40).softmax()
    assert_same(nd.rank(scores, nd.topk(scores, k=6)[:, 5]), np.full(40, 5))


def test_a_table_on_the_host_that_is_larger_than_the_budget(ctx):
    items = 30_000 if EMULATED else 300_000
    table, queries = normal(0, items, 64), normal(1, 3, 64)
    scores = nd.FullyConnected(array(queries), nd.from_numpy(table), no_bias=True, num_hidden=items)
    with spare_budget(2 * MiB):
        assert_same(scores.topk(k=5, dtype="int64"), np.argsort(-(queries @ table.T))[:, :5])


def test_a_few_columns_cost_only_themselves():
    """The whole has 2^50 elements."""
    weight = nd.sparse.row_sparse_array((np.float32([[1, 2]]), [2**39]), shape=(2**40, 2))
    scores = nd.FullyConnected(nd.ones((1024, 2)), weight, no_bias=True, num_hidden=2**40)
    assert_same(scores.take(array([2**39, 5]), 1), np.tile(np.float32([3, 0]), (1024, 1)))


def test_ctrl_c_stops_it():
    code = """
        import os, signal, threading
        weight = mx.nd.ones((1, 8), ctx).broadcast_to((2**40, 8))
        scores = mx.nd.dot(mx.nd.ones((2, 8), ctx), weight, transpose_b=True)
        before = mx.storage.stats(ctx).in_use
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            scores.topk(dtype='int64')
        except KeyboardInterrupt:
            print(mx.storage.stats(ctx).in_use - before)
    """
    assert run_python(code) == "0\n"
