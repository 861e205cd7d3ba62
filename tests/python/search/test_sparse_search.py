"""Search with sparse queries, sparse items or both, against NumPy on the dense values."""

import numpy as np
import pytest

import mxpool as mx
from frameworks import check, needs
from support import MiB, array, assert_same, host_only, spare_budget

sparse = pytest.importorskip("scipy.sparse")
pytestmark = host_only
each_metric = pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
csr = sparse.csr_array
# The forms of the queries and the items, the items' count, and the depth. An inverted index is read
# in blocks of 4096 items, and sparse queries meet dense items as they are beyond a depth of 1024.
each_pairing = pytest.mark.parametrize(
    ("of_queries", "of_items", "count", "depth"),
    [
        (csr, csr, 8300, 60),
        (np.array, csr, 4097, 30),
        (csr, np.array, 1100, 30),
        (csr, np.array, 150, 1030),
    ],
    ids=["both", "items", "queries", "deep queries"],
)


def integers(rng, count, depth, stored):
    """About `stored` small values in each row. Only the cosine rounds them, and ties abound."""
    shape = count, depth
    return np.float32(rng.integers(-3, 4, shape) * (rng.random(shape) < stored / depth))


def all_scores(queries, items, metric):
    q, x = np.float64(queries), np.float64(items)
    if metric == "l2":
        return np.stack([((row - x) ** 2).sum(1) for row in q])
    if metric == "cosine":
        q, x = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-300) for each in (q, x))
    return q @ x.T


def assert_best(found, scores, metric, allowed=True):
    """Cosines that are nearly tied may swap."""
    (values, ids), sign = found, 1 if metric == "l2" else -1
    k = ids.shape[1]
    keys = np.where(allowed, sign * scores, np.inf)
    keys = np.pad(keys, [(0, 0), (0, k)], constant_values=np.inf)
    order = np.argsort(keys, kind="stable")[:, :k]
    best = np.take_along_axis(keys, order, 1)
    close = {"rtol": 1e-6, "atol": 1e-6 if metric == "cosine" else 0}
    np.testing.assert_allclose(sign * values, best, **close)
    np.testing.assert_allclose(np.take_along_axis(keys, ids, 1), best, **close)
    assert all(len(set(row[row >= 0])) == np.sum(row >= 0) for row in ids)
    if metric != "cosine":
        assert_same(ids, np.where(np.isinf(best), -1, order))


def assert_pairs(pairs, scores, threshold, metric, allowed=True):
    """A cosine within rounding of its threshold may go either way, unless it is a whole number."""
    margins = (scores - np.reshape(threshold, (-1, 1))) * (-1 if metric == "l2" else 1)
    rows = np.repeat(np.arange(len(scores)), np.diff(pairs.indptr.asnumpy()))
    columns, found = pairs.indices.asnumpy(), np.zeros(pairs.shape, bool)
    found[rows, columns] = True
    assert_same(columns, found.nonzero()[1])
    is_sure = np.abs(margins) > 1e-6 if metric == "cosine" else True
    assert_same(found & is_sure, (margins >= 0) & allowed & is_sure)
    np.testing.assert_allclose(pairs.data.asnumpy(), scores[rows, columns], rtol=1e-6, atol=1e-6)


@each_metric
@each_pairing
def test_scores_of_either_sign_with_a_bias_and_lists(metric, of_queries, of_items, count, depth):
    rng = np.random.default_rng(count)
    queries, items = integers(rng, 8, depth, 4), integers(rng, count, depth, depth // 30)
    queries[0], queries[1] = 0, integers(rng, 1, depth, depth)
    seen, some = rng.random((8, count)) < 0.3, rng.random((8, count)) < 0.05
    bars = {"dot": [0, -1, 1, 4], "cosine": [0, -0.3, 0.4, 0.9], "l2": [0, 400, 9, 20]}[metric]
    bars = [*bars, *bars[:2], np.inf, -np.inf]
    plain, q, x = all_scores(queries, items, metric), of_queries(queries), of_items(items)
    # With the rare bias, items that share no column with the query win in some blocks only.
    rare = np.where(np.arange(count) == count - 2, -30 if metric == "l2" else 30, 0)
    for bias, lists, allowed in [
        (None, {}, True),
        (rare, {"exclude": "self"}, ~np.eye(8, count, dtype=bool)),
        (rng.integers(-2, 3, count), {"exclude": csr(seen), "include": csr(some)}, some & ~seen),
        (None, {"include": np.flatnonzero(some[0])}, some[0]),
    ]:
        scores = plain if bias is None else plain + bias
        index = mx.search.Index(x, bias, metric)
        assert_best(mx.search.topk(q, x, 3, bias, metric, **lists), scores, metric, allowed)
        assert_best(index.topk(q, 200, **lists), scores, metric, allowed)
        pairs = mx.search.within(q, x, bars, bias, metric, **lists)
        assert_pairs(pairs, scores, bars, metric, allowed)
        assert_pairs(index.within(q, bars[2], **lists), scores, bars[2], metric, allowed)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_items_with_no_column_in_common_score_zero(metric, each_vector_target):
    items = np.zeros((9000, 3), np.float32)
    items[:8500, 0], items[8500:8800, 1], items[8999, 0] = -1, 1, 1
    query, table = csr([[1.0, 0, 0]]), csr(items)
    values, ids = mx.search.topk(query, table, 3, metric=metric)
    assert (values.tolist(), ids.tolist()) == ([[1, 0, 0]], [[8999, 8500, 8501]])
    for threshold, first in [(1e-30, 8999), (0, 8500), (-0.0, 8500), (-0.5, 8500), (-1, 0)]:
        pairs = mx.search.within(query, table, threshold, metric=metric)
        assert_same(pairs.indices, np.arange(first, 9000))
        assert_same(pairs.data, items[first:, 0])


def test_a_tie_goes_to_the_lowest_id_across_segments():
    index = mx.search.Index(csr(np.tile([[0.0, 1], [1, 0]], (2500, 1))))
    index.update([0, 1], csr([[0.0, 1], [1, 0]]))
    assert index.topk(csr([[1.0, 0], [-1, 0]]), 2)[1].tolist() == [[1, 3], [0, 2]]


@each_pairing
@pytest.mark.parametrize(("dtype", "noise"), [(np.float32, 1e-3), (np.float64, 1e-9)])
def test_distances_of_near_duplicates(of_queries, of_items, count, depth, dtype, noise):
    rng = np.random.default_rng(0)
    common = 1000 * rng.random(depth) * (rng.random(depth) < 0.3)
    items = dtype(common + noise * (common != 0) * rng.standard_normal((count, depth)))
    scores = all_scores(items[:3], items, "l2")
    q, x = of_queries(items[:3]), of_items(items)
    assert_best(mx.search.topk(q, x, 9, metric="l2"), scores, "l2")
    bars = np.sort(scores)[:, 8:10].mean(1)
    assert_pairs(mx.search.within(q, x, bars, metric="l2"), scores, bars, "l2")


def test_integers_that_doubles_would_round_are_refused():
    items = csr(np.int64([[2**60 + 1, 0], [2**60, 0]]))
    with pytest.raises(ValueError, match="only for dense vectors"):
        mx.search.topk(items, items, 1, metric="l2")


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_distances_are_those_of_the_tables_own_values(dtype):
    items = csr(dtype([[2**50 + 3, 0], [2**50 + 1, 0], [2**50, 0]]))
    values, ids = mx.search.topk(items[[2]], items, 3, metric="l2", dtype="float64")
    assert (values.tolist(), ids.tolist()) == ([[0, 1, 9]], [[2, 1, 0]])


def test_values_whose_squares_overflow():
    items = csr([[1e200, 1], [1e200, 0], [0, 1], [1e200, 3], [np.nan, 0]])
    values, ids = mx.search.topk(items[[1]], items, 4, metric="l2")
    assert (values.tolist(), ids.tolist()) == ([[0, 1, 9, np.inf]], [[1, 0, 3, 2]])
    assert mx.search.topk(items[[1]], items, 4, metric="cosine")[0].tolist() == [[1, 1, 1, 0]]


def unsorted(values):
    """Each value comes in two halves, the columns fall, and some stored values are 0."""
    rows, columns = np.nonzero((values != 0) | np.eye(*values.shape, dtype=bool))
    order = np.lexsort([-columns, rows]).repeat(2)
    starts = 2 * np.searchsorted(rows, np.arange(len(values) + 1))
    return csr((values[rows, columns][order] / 2, columns[order], starts), shape=values.shape)


FORMS = {
    "mxpool": lambda x: array(x).tostype("csr"),
    "mxpool float16": lambda x: array(np.float16(x)).tostype("csr"),
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": lambda x: unsorted(x).tocoo(),
    "unsorted": unsorted,
    "int8": lambda x: csr(np.int8(x)),
    "int64": lambda x: csr(np.int64(x)),
    "bool": lambda x: csr(x != 0),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_sparse_form(name):
    values = 40 * integers(np.random.default_rng(0), 30, 12, 3)
    table = FORMS[name](values)
    for metric in ("dot", "cosine", "l2"):
        scores = all_scores(*[values != 0 if name == "bool" else values] * 2, metric)
        assert_best(mx.search.topk(table, table, 5, metric=metric), scores, metric)
        assert_best(mx.search.Index(table, None, metric).topk(table, 5), scores, metric)


def test_a_sparse_vector_is_one_query():
    query = sparse.coo_array(np.float32([0, 2, 1]))
    assert mx.search.topk(query, csr(np.eye(3)), 2)[1].tolist() == [[1, 2]]


@each_metric
def test_a_matrix_is_neither_changed_nor_followed(metric):
    values = integers(np.random.default_rng(0), 30, 12, 3)
    for table in (unsorted(values), csr(values), csr(np.float64(values))):
        data, indices = table.data.copy(), table.indices.copy()
        index = mx.search.Index(table, None, metric)
        assert_same(table.data, data)
        assert_same(table.indices, indices)
        table.data[:], table.indices[:] = 7, 0
        assert_best(index.topk(values, 5), all_scores(values, values, metric), metric)


@needs("torch")
def test_sparse_tensors():
    check("""
        import torch
        values = torch.tensor([[1.0, 0, -2], [0, 0, 0], [0, 3, 1]])
        places, parts = [[2, 0, 2, 0, 2], [1, 2, 2, 0, 1]], [1.0, -2, 1, 1, 2]
        for tensor in (
            torch.sparse_coo_tensor(places, parts).requires_grad_(),
            values.to_sparse_csr(),
            values.to_sparse_csc(),
            values.to_sparse(1),
            values.bfloat16().to_sparse(),
            values.int().to_sparse_csr(),
        ):
            scores, ids = mx.search.topk(tensor, tensor, 2)
            assert scores.tolist() == [[5, 0], [0, 0], [10, 0]]
            assert ids.tolist() == [[0, 1], [0, 1], [2, 1]]
            scores, ids = mx.search.Index(tensor, None, "l2").topk(values[2].to_sparse(), 3)
            assert (scores.tolist(), ids.tolist()) == ([[0, 10, 19]], [[2, 1, 0]])
    """)


@each_metric
def test_a_billion_columns_cost_only_the_stored_values(tmp_path, metric):
    values = integers(np.random.default_rng(0), 300, 40, 3)
    narrow, columns = csr(values), np.linspace(0, 2**30 - 1, 40).astype(np.int64)
    wide = csr((narrow.data, columns[narrow.indices], narrow.indptr), shape=(300, 2**30))
    scores = all_scores(values[:20], values, metric)
    with spare_budget(MiB):
        assert_best(mx.search.topk(wide[:20], wide, 5, metric=metric), scores, metric)
        # Most of the queries' columns are in none of these items.
        pairs = mx.search.within(wide[:20], wide[:3], 0.7, metric=metric)
        assert_pairs(pairs, scores[:, :3], 0.7, metric)
        index = mx.search.Index(wide[:150], None, metric)
        index.add(wide[150:])
        index.save(tmp_path / "index")
        assert_best(mx.search.Index.load(tmp_path / "index").topk(wide[:20], 5), scores, metric)


@each_metric
def test_nothing_stored(metric):
    for queries, items in [(0, 3), (2, 0), (2, 3)]:
        q, x = csr((queries, 4)), csr((items, 4))
        ids = mx.search.topk(q, x, 2, metric=metric)[1]
        assert ids.tolist() == [[0, 1] if items else [-1, -1]] * queries
        pairs = mx.search.within(q, x, 0, metric=metric)
        assert (pairs.shape, pairs.data.shape) == ((queries, items), (queries * items,))


def test_bad_input_names_its_cause():
    table, broken = csr(np.eye(3)), csr(np.eye(3))
    broken.indices[1] = 7
    for items, cause in [
        (csr(np.eye(4)), "queries have 3 values each, but items have 4"),
        (broken, "id 7 at position 1 is out of bounds"),
        (table * 1j, "real numbers"),
    ]:
        with pytest.raises(mx.MXNetError, match=cause):
            mx.search.topk(table, items, 1)


def test_a_refusal_holds_no_copy_of_the_vectors():
    items = csr(np.random.default_rng(0).random((1000, 40)))
    with spare_budget(2 * MiB):
        before = mx.storage.stats(mx.cpu()).in_use
        with pytest.raises(mx.OutOfMemoryError) as refusal:
            mx.search.within(items, items, 1000, metric="l2")
        assert mx.storage.stats(mx.cpu()).in_use == before
        pairs = mx.search.within(items, items, refusal.value.threshold, metric="l2")
    assert 1000 < pairs.data.size < 1000**2
