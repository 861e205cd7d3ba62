"""mx.search against plain NumPy."""

import numpy as np
import pytest

import mxpool as mx
from frameworks import check, needs
from support import EMULATED, MiB, array, assert_same, host_only, normal, spare_budget

METRICS = ["dot", "cosine", "l2"]
ITEMS = 1500 if EMULATED else 5000


def all_scores(queries, items, metric, bias=0):
    q, x = np.float64(queries), np.float64(items)
    if metric == "l2":
        return ((q[:, None] - x) ** 2).sum(axis=2) + bias
    if metric == "cosine":
        q, x = (each / np.abs(each).max(axis=1, keepdims=True, initial=1e-320) for each in (q, x))
        q, x = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-9) for each in (q, x))
    return q @ x.T + bias


def assert_best(found, scores, k, metric="dot", forbidden=None):
    """Near ties may swap, so the ids are judged by their true scores."""
    values, ids = found
    assert (values.dtype, ids.dtype, ids.shape) == (np.float32, np.int64, (len(scores), k))
    sign = 1 if metric == "l2" else -1
    keys = sign * scores if forbidden is None else np.where(forbidden, np.inf, sign * scores)
    keys = np.pad(keys, [(0, 0), (0, k)], constant_values=np.inf)
    wanted = sign * np.sort(keys)[:, :k]
    np.testing.assert_allclose(values, wanted, rtol=2e-5, atol=2e-5)
    np.testing.assert_allclose(
        sign * np.take_along_axis(keys, ids, 1), wanted, rtol=2e-5, atol=2e-5
    )
    assert_same(ids < 0, np.isinf(wanted))
    assert all(len(set(row[row >= 0])) == np.sum(row >= 0) for row in ids)


def by_index(queries, items, k, bias=None, metric="dot", **lists):
    return mx.search.Index(items, bias, metric).topk(queries, k, **lists)


def by_scan(queries, items, *arguments, **options):
    return mx.search.topk(queries, array(items), *arguments, **options)


both_ways = pytest.mark.parametrize("search", [by_scan, by_index])


@both_ways
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("rows", "count", "depth"), [(1, ITEMS, 40), (20, ITEMS, 17), (3, 6, 2)])
def test_each_metric(search, metric, rows, count, depth):
    queries, items, bias = normal(0, rows, depth), normal(1, count, depth), normal(2, count)
    assert_best(
        search(queries, items, 9, None, metric), all_scores(queries, items, metric), 9, metric
    )
    scores = all_scores(queries, items, metric, bias)
    assert_best(search(queries, items, 9, bias, metric), scores, 9, metric)


@both_ways
@pytest.mark.parametrize("depth", [64, 300])
def test_dot_has_the_bits_of_the_operators(search, depth):
    queries, items, bias = normal(0, 17, depth), normal(1, ITEMS, depth), normal(2, ITEMS)
    scores = mx.nd.FullyConnected(*map(array, (queries, items, bias)), ITEMS).materialize()
    wanted = mx.nd.topk(scores, k=4, ret_typ="both", dtype="int64")
    for found, each in zip(search(queries, items, 4, bias), wanted, strict=True):
        assert_same(found, each)


@both_ways
@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 37), (np.float64, 250)])
def test_cosine_holds_at_any_scale(search, dtype, reach):
    rng = np.random.default_rng(0)
    queries, items = (
        dtype(normal(rows, rows, 20) * 10.0 ** rng.integers(-reach, reach, (rows, 1)))
        for rows in (6, ITEMS)
    )
    queries[0] = items[1] = 0
    found = search(queries, items, 3, metric="cosine")
    assert_best(found, all_scores(queries, items, "cosine"), 3)
    assert found[1][0].tolist() == [0, 1, 2]


@both_ways
def test_distances_far_from_the_origin(search):
    items = normal(1, ITEMS, 20) + np.float32(3000)
    found = search(items[:5], items, 3, metric="l2")
    assert_best(found, all_scores(items[:5], items, "l2"), 3, "l2")
    assert found[0][:, 0].tolist() == [0] * 5


@both_ways
@pytest.mark.parametrize("scale", [1, 1e20, 1e-25])
def test_distances_that_a_product_cannot_tell_apart(search, scale):
    cities = np.repeat([[40.7, -74], [51.5, 0]], ITEMS // 2, axis=0)
    items = np.float32(scale * (cities + normal(0, ITEMS, 2) / 20))
    rows = np.arange(0, ITEMS, 400)
    scores = all_scores(items[rows], items, "l2")
    scores[np.arange(len(rows)), rows] = np.inf
    _, ids = search(items[rows], items, 5, metric="l2", exclude=rows[:, None])
    assert_same(ids, np.argsort(scores, kind="stable")[:, :5])


@both_ways
@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6])
def test_allow_lists_and_exclusions(search, metric, share):
    rng = np.random.default_rng(0)
    queries, items = normal(0, 18, 32), normal(1, ITEMS, 32)
    scores = all_scores(queries, items, metric)
    seen, allowed = rng.random(scores.shape) < 0.3, rng.random(scores.shape) < share
    exclude = [np.flatnonzero(row) for row in seen]
    for include, mask in [
        (np.flatnonzero(allowed[0])[::-1], allowed[:1]),
        ([np.flatnonzero(row).tolist() for row in allowed], allowed),
        (array(allowed).tostype("csr"), allowed),
    ]:
        found = search(queries, items, 8, None, metric, exclude=exclude, include=include)
        assert_best(found, scores, 8, metric, seen | ~mask)


def misaligned(values):
    result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    result[:] = values
    return result


def in_records(values):
    records = np.zeros(len(values), [("flag", "u1"), ("vector", values.dtype, values.shape[1])])
    records["vector"] = values
    return records["vector"]


LAYOUTS = {
    "plain": lambda x: x,
    "misaligned": misaligned,
    "some columns": lambda x: np.hstack([x, x])[:, : x.shape[1]],
    "reversed rows": lambda x: x[::-1].copy()[::-1],
    "reversed columns": lambda x: x[:, ::-1].copy()[:, ::-1],
    "by columns": np.asfortranarray,
    "records": in_records,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("search", [mx.search.topk, by_index])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@host_only
def test_any_layout_gives_the_same_bits(search, dtype, layout):
    queries, items = normal(0, 20, 37).astype(dtype), normal(1, ITEMS, 37).astype(dtype)
    for rows in (1, 7, 20):
        wanted = mx.search.topk(np.float32(queries[:rows]), np.float32(items), 5)
        for found, each in zip(
            search(layout(queries[:rows]), layout(items), 5), wanted, strict=True
        ):
            assert_same(found, each)


def test_strided_memory_is_read_on_its_own_device():
    """As a PyTorch tensor on a GPU is. Format 1 is float16."""
    values = np.float16(normal(0, 50, 9))
    memory = array(values.view(np.uint8).ravel())._handle
    table = mx.nd.NDArray(mx._core.strided(memory, (4, 25), 1, 2, (4, 36)))
    assert_same(table, np.float32(values[::2, 1::2].T))
    with pytest.raises(mx.MXNetError, match="does not lie within"):
        mx._core.strided(memory, (4, 26), 1, 2, (4, 36))


@host_only
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("layout", ["plain", "misaligned", "some columns", "by columns"])
def test_a_table_is_not_copied(metric, layout):
    queries, items = normal(0, 20, 64), LAYOUTS[layout](np.float16(normal(1, 60_000, 64)))
    with spare_budget(2 * MiB):
        found = mx.search.topk(queries, items, 3, metric=metric)
    assert_best([each[:2] for each in found], all_scores(queries[:2], items, metric), 3, metric)
    if layout != "by columns":
        with spare_budget(8 * MiB):  # as float32 it takes 15
            index = mx.search.Index(items, None, metric, copy=False)
            assert_same(index.topk(queries, 3)[1], found[1])


@host_only
@needs("torch")
def test_tensors_are_taken_as_they_come():
    check("""
        import torch
        torch.manual_seed(0)
        for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            items = torch.randn(3000, 80).to(dtype).requires_grad_()[5:, 8:48]
            queries, bias = torch.randn(40, 20).to(dtype).T, torch.randn(2995).to(dtype)
            plain = [each.detach().float().numpy() for each in (queries, items, bias)]
            wanted = mx.search.topk(plain[0], plain[1], 4, plain[2], include=range(2000))
            allowed = torch.arange(2000)
            for found in (
                mx.search.topk(queries, items, 4, bias, include=allowed),
                mx.search.Index(items, bias).topk(queries, 4, include=allowed),
            ):
                assert all(map(np.array_equal, found, wanted))
            for tensor in (items, items[0], items[0, 0], items[:0], items.reshape(5, -1, 4)):
                values = tensor.float().numpy(force=True)
                assert np.array_equal(mx.nd.array(tensor).asnumpy(), values)
    """)


def test_evaluate_agrees_with_a_plain_loop():
    rng, k = np.random.default_rng(0), 10
    queries, items = normal(0, 40, 8), normal(1, 60, 8)
    held_out = [set(rng.choice(60, rng.choice([0, 1, 4, 25]), False).tolist()) for _ in queries]
    seen = [rng.choice(60, 55 if row % 5 == 0 else 3, False).tolist() for row in range(40)]
    rows = []
    for scores, right, left_out in zip(queries @ items.T, held_out, seen, strict=True):
        ranked = [item for item in np.argsort(-scores) if item not in left_out][:k]
        places = [place for place, item in enumerate(ranked, 1) if item in right]
        if possible := min(k, len(right)):
            best = sum(1 / np.log2(place + 2) for place in range(possible))
            rows.append(
                {
                    "recall": len(places) / len(right),
                    "precision": len(places) / k,
                    "hit_rate": bool(places),
                    "mrr": 1 / places[0] if places else 0,
                    "map": sum(hits / place for hits, place in enumerate(places, 1)) / possible,
                    "ndcg": sum(1 / np.log2(place + 1) for place in places) / best,
                }
            )
    wanted = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    assert mx.search.evaluate(queries, array(items), held_out, k, exclude=seen) == pytest.approx(
        wanted
    )


@both_ways
def test_no_queries_and_no_items(search):
    assert search(np.ones((0, 4)), np.ones((5, 4)), 2)[1].shape == (0, 2)
    assert search(np.ones((1, 4)), np.ones((0, 4)), 2, metric="l2")[0].tolist() == [[np.inf] * 2]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: mx.search.topk(x[:, :3], x, 1), "queries have 3 values each"),
        (lambda x: mx.search.topk(x, x[0], 1), "items must have a vector in each row"),
        (lambda x: mx.search.topk(x, x, 0), "at least 1"),
        (lambda x: mx.search.topk(x, x, 1, x[0]), r"bias must have shape \(5,\)"),
        (lambda x: mx.search.topk(x, x, 1, metric="ip"), "dot, cosine, l2"),
        (lambda x: mx.search.topk(x, x, 1, include=[5]), "column 5"),
        (lambda x: mx.search.topk(x, x, 1, include=x[:, 0] > 0), "not a mask"),
        (lambda x: mx.search.topk(x, x, 1, exclude=3 * np.eye(5)), "dense matrix"),
        (
            lambda x: mx.search.topk(
                x, x, 1, include=pytest.importorskip("pandas").DataFrame([[2, 3]])
            ),
            "must be a csr",
        ),
        (lambda x: mx.search.evaluate(x, x, [[]] * 5, 1), "names no item"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        call(normal(0, 5, 4))


@host_only
def test_an_index_is_refused_as_a_table():
    table = np.eye(3)
    with pytest.raises(TypeError, match="not an Index"):
        mx.search.evaluate(table, mx.search.Index(table), [0, 1, 2], 1)


@both_ways
def test_the_lazy_dense_form_of_a_csr_array_is_dense(search):
    queries, items = normal(0, 3, 300), normal(1, 200, 300)
    dense = array(items).tostype("csr").tostype("default")
    assert dense.is_lazy
    found = mx.search.topk(queries, dense, 4) if search is by_scan else by_index(queries, dense, 4)
    assert all(map(np.array_equal, found, search(queries, items, 4)))
