"""What a search should find, worked out from the matrix of all scores."""

import numpy as np

import mxpool as mx
from support import CONTEXT, ON_GPU, array, assert_same

METRICS = ["dot", "cosine", "l2"]


def placed(values):
    """A scan runs where its items lie."""
    return array(values, CONTEXT) if ON_GPU and values is not None else values


def widest(metric):
    return "float64" if metric == "l2" else "float32"


def sign_of(metric):
    """Times this, lower is better."""
    return 1 if metric == "l2" else -1


def unit_rows(rows):
    rows = rows.astype(np.float64)
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows /= np.where(largest == 0, 1, largest)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


@np.errstate(all="ignore")
def scores_by_numpy(queries, items, bias, metric):
    """In float64, with the error that each score may have."""
    bias = np.float32(0) if bias is None else bias.astype(np.float32)
    if metric == "l2":
        wide = np.int64 if queries.dtype.kind == items.dtype.kind == "i" else np.float64
        items = items.astype(wide)
        gaps = ((items - query).astype(np.float64, copy=False) for query in queries.astype(wide))
        sums = np.array([np.einsum("ij,ij->i", each, each) for each in gaps])
        return sums + bias, 1e-12 * (sums + np.abs(bias)) + 1e-300
    a, b = (unit_rows(x) if metric == "cosine" else x.astype(np.float64) for x in (queries, items))
    sizes = np.einsum("ik,jk->ij", np.abs(a), np.abs(b)) + np.abs(bias)
    error = np.where(sizes < 1e38, (a.shape[1] + 4) * (2.0**-23 * sizes + 2.0**-149), np.inf)
    return np.einsum("ik,jk->ij", a, b) + bias, error


def every_score(queries, items, bias=None, metric="dot"):
    """The bits of a search that can dismiss nothing, once NumPy has agreed with them."""
    everything = sign_of(metric) * np.inf
    pairs = mx.search.within(
        placed(queries), placed(items), everything, placed(bias), metric, dtype=widest(metric)
    )
    starts, columns, values = parts_of(pairs)
    whole = np.full(pairs.shape, np.nan, values.dtype)
    whole[np.repeat(np.arange(len(whole)), np.diff(starts)), columns] = values
    expected, error = scores_by_numpy(queries, items, bias, metric)
    with np.errstate(all="ignore"):
        overflows = np.isinf(error) & (metric == "dot")
        both_nan = np.isnan(whole) & np.isnan(expected)
        close = np.isfinite(expected) & (np.abs(whole - expected) <= error)
        assert (close | (whole == expected) | both_nan | overflows).all()
    return whole


def parts_of(pairs):
    return pairs.indptr.asnumpy(), pairs.indices.asnumpy(), pairs.data.asnumpy()


def lists(mask):
    return [np.flatnonzero(row) for row in mask]


@np.errstate(all="ignore")
def assert_best(found, whole, k, metric, allowed=True):
    """Ties go to the lowest id, NaN comes last, and an empty slot has the id -1."""
    values, ids = found
    expected = np.full((len(whole), k), -1)
    rows = zip(
        expected, sign_of(metric) * whole, np.broadcast_to(allowed, whole.shape), strict=True
    )
    for best, keys, mask in rows:
        own = np.flatnonzero(mask)
        if len(own) > k:
            own = own[~(keys[own] > np.partition(keys[own], k - 1)[k - 1])]
        best[: len(own)] = own[np.argsort(keys[own], kind="stable")[:k]]
    assert_same(ids, expected)
    assert_same(values[ids >= 0], np.take_along_axis(whole, ids, 1)[ids >= 0].astype(values.dtype))


@np.errstate(all="ignore")
def assert_pairs(pairs, whole, thresholds, metric, allowed=True):
    """The thresholds are compared in the dtype of `whole`."""
    limits = np.reshape(thresholds, (-1, 1)).astype(whole.dtype)
    passes = (whole <= limits if metric == "l2" else whole >= limits) & allowed
    starts, columns, values = parts_of(pairs)
    assert (pairs.shape, pairs.context) == (whole.shape, mx.cpu())
    assert_same(starts, np.append(0, np.cumsum(passes.sum(axis=1))))
    assert_same(columns, np.nonzero(passes)[1])
    assert_same(values, whole[passes].astype(values.dtype))


def score_at(whole, place, metric):
    """Each row's score at this place from the best, or 0 for a NaN."""
    sign = sign_of(metric)
    scores = sign * np.partition(sign * whole, place, axis=1)[:, place]
    return np.where(np.isnan(scores), 0, scores)


def assert_searches(queries, items, k, bias, metric, allowed=None):
    """Top-k, and `within` with each threshold on a score. Few rows take other screens than many."""
    whole, dtype = every_score(queries, items, bias, metric), widest(metric)
    limits = score_at(whole, k, metric)
    table, biases = placed(items), placed(bias)
    index = None if ON_GPU else mx.search.Index(items, bias, metric)
    for rows in [slice(None)] if ON_GPU else [slice(3), slice(None)]:
        own, bars, mask = queries[rows], limits[rows], True if allowed is None else allowed[rows]
        options = {"exclude": None if allowed is None else lists(~mask), "dtype": dtype}
        best = [mx.search.topk(own, table, k, biases, metric, **options)]
        pairs = [mx.search.within(own, table, bars, biases, metric, **options)]
        if index is not None:
            best.append(index.topk(own, k, **options))
            pairs.append(index.within(own, bars, **options))
        for found, near in zip(best, pairs, strict=True):
            assert_best(found, whole[rows], k, metric, mask)
            assert_pairs(near, whole[rows], bars, metric, mask)
