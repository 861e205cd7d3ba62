"""`include` of topk and rank is the same as excluding all else."""

import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same, host_only, normal


def lists(mask):
    return [np.flatnonzero(row) for row in mask]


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
