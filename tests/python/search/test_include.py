"""`include` of topk and rank is the same as excluding all else. `exclude` has several forms."""

import numpy as np
import pytest

import mxpool as mx
from search_support import assert_best, assert_pairs, lists
from support import array, assert_same, host_only, normal


@pytest.mark.parametrize("ret_typ", ["indices", "value", "mask"])
@pytest.mark.parametrize("axis", [-1, 1, None])
@pytest.mark.parametrize("is_shared", [True, False])
def test_topk(ret_typ, axis, is_shared):
    rng, scores = np.random.default_rng(0), array(np.round(normal(0, 4, 30, 50)))
    length = scores.size if axis is None else scores.shape[axis]
    seen = rng.random((scores.size // length, length)) < 0.2
    allowed = rng.random(seen[:1].shape if is_shared else seen.shape) < 0.12
    include = np.flatnonzero(allowed) if is_shared else lists(allowed)
    for ascending in (False, True):
        settings = {"axis": axis, "k": 5, "ret_typ": ret_typ, "is_ascend": ascending}
        found = mx.nd.topk(scores, **settings, exclude=lists(seen), include=include)
        assert_same(found, mx.nd.topk(scores, **settings, exclude=lists(seen | ~allowed)))


@pytest.mark.parametrize("ties", ["index", "pessimistic"])
@pytest.mark.parametrize("rows", [1, 40])
def test_rank(ties, rows):
    rng, scores = np.random.default_rng(0), array(np.round(normal(0, 40, 200)))
    seen, allowed = rng.random(scores.shape) < 0.2, rng.random((rows, 200)) < 0.3
    items, include = rng.integers(200, size=40), lists(allowed) if rows > 1 else lists(allowed)[0]
    found = mx.nd.rank(scores, items, lists(seen), ties, include=include)
    assert_same(found, mx.nd.rank(scores, items, lists(seen | ~allowed), ties))


@host_only
def test_only_the_listed_columns_are_computed():
    scores = mx.nd.dot(array(normal(0, 50, 16)), array(normal(1, 100_000, 16)), transpose_b=True)
    include, before = np.arange(500).reshape(50, 10) * 100, mx._core.arithmetic_done()
    ranks = mx.nd.rank(scores, include[:, 0], include=include)
    assert mx._core.arithmetic_done() - before < scores.size
    own = np.take_along_axis(scores.asnumpy(), include, 1)
    assert_same(ranks, (own > own[:, :1]).sum(axis=1))


def form_and_mask(name, shape):
    rows, columns = np.arange(shape[0])[:, None], np.arange(shape[1])
    padded = np.hstack([rows % 3 - 1, np.full_like(rows, -1), rows % 4])
    return {
        "self": ("self", rows == columns),
        "flat": ([4, 0, -1, 4], np.isin(columns, [0, 4])),
        "as long as the rows": (rows[:, 0] % 2, columns < 2),  # still one list for all
        "empty": ([], columns < 0),
        "padded": (padded, (padded[:, :, None] == columns).any(axis=1)),
        "only padding": ([[-1]] * shape[0], columns < 0),
    }[name]


@pytest.mark.parametrize("shape", [(4, 9), (9, 5)])
@pytest.mark.parametrize(
    "name", ["self", "flat", "as long as the rows", "empty", "padded", "only padding"]
)
def test_each_form_of_exclude(name, shape):
    queries, items = np.round(2 * normal(0, shape[0], 3)), np.round(2 * normal(1, shape[1], 3))
    whole, (exclude, seen) = queries @ items.T, form_and_mask(name, shape)
    scores, table, index = array(whole), array(items), mx.search.Index(items)
    for include in (None, [0, 1, 3, 4]):
        allowed = ~seen & (include is None or np.isin(np.arange(shape[1]), include))
        given = {"exclude": exclude, "include": include}
        found = mx.nd.topk(scores, k=5, ret_typ="both", dtype="int64", **given)
        assert_best([each.asnumpy() for each in found], whole, 5, "dot", allowed)
        assert_best(mx.search.topk(queries, table, 5, **given), whole, 5, "dot", allowed)
        assert_best(index.topk(queries, 5, **given), whole, 5, "dot", allowed)
        assert_pairs(mx.search.within(queries, table, -2, **given), whole, -2, "dot", allowed)
        assert_pairs(index.within(queries, -2, **given), whole, -2, "dot", allowed)
        own = whole[:, 3:4]
        ahead = (whole > own) | ((whole == own) & (np.arange(shape[1]) < 3))
        ranks = mx.nd.rank(scores, [3] * shape[0], **given)
        assert_same(ranks, (ahead & allowed).sum(axis=1))


@pytest.mark.parametrize("exclude", [[-2], [9], [[0], [9]], [[0]] * 3, "Self", [0.5], [0, [1]]])
def test_a_bad_exclude_is_refused(exclude):
    queries, items = array(normal(0, 2, 3)), array(normal(1, 9, 3))
    scores = mx.nd.dot(queries, items, transpose_b=True)
    for call in (
        lambda: mx.nd.topk(scores, exclude=exclude),
        lambda: mx.nd.rank(scores, [0, 0], exclude),
        lambda: mx.search.topk(queries, items, 1, exclude=exclude),
        lambda: mx.search.within(queries, items, 0, exclude=exclude),
    ):
        with pytest.raises(mx.MXNetError, match=r"exclude|column"):
            call()
