"""`within` on dense tables: its thresholds, and its budget."""

import re

import numpy as np
import pytest

import mxpool as mx
from search_support import METRICS, assert_pairs, every_score, parts_of, placed, score_at, sign_of
from support import (
    EMULATED,
    ON_GPU,
    MiB,
    array,
    assert_same,
    host_only,
    normal,
    spare_budget,
    threads,
)

each_metric = pytest.mark.parametrize("metric", METRICS)
PAIR_BYTES = 12
SPARE = MiB


def searches(items, metric, bias=None):
    table, biases = placed(items), placed(bias)

    def scan(queries, threshold, **options):
        return mx.search.within(queries, table, threshold, biases, metric, **options)

    return [scan] if ON_GPU else [scan, mx.search.Index(items, bias, metric).within]


@each_metric
def test_a_threshold_is_compared_in_float32(metric):
    queries, items = normal(0, 3, 20), normal(1, 200 if EMULATED else 1100, 20)
    whole = np.float32(every_score(queries, items, None, metric))
    on = score_at(whole, 7, metric)
    stricter = np.nextafter(on, np.float32(-sign_of(metric) * np.inf))
    nearly = 0.75 * np.float64(on) + 0.25 * np.float64(stricter)
    for within in searches(items, metric):
        for given, count in [(on, 8), (stricter, 7), (nearly, 8), (nearly.tolist(), 8)]:
            pairs = within(queries, given)
            assert_pairs(pairs, whole, given, metric)
            assert_same(np.diff(parts_of(pairs)[0]), [count] * 3)
        assert_pairs(within(queries, array(on[:, None])), whole, on, metric)
        assert_pairs(within(queries, float(nearly[0])), whole, on[0], metric)
        assert_pairs(within(queries[0], on[0]), whole[:1], on[0], metric)
        for ends in ([np.inf, -np.inf, 0], [1e300, -1e300, -0.0]):
            assert_pairs(within(queries, ends), whole, ends, metric)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_when_a_distance_is_compared_exactly(dtype):
    """The distances are 2^26 plus 0, 1, 4 and 9. In float32 the first three are equal."""
    items = np.array([[2**13, each] for each in range(4)], dtype)
    for within in searches(items, "l2"):
        counts = [
            len(parts_of(within([0, 0], threshold, dtype=scores))[1])
            for threshold in (2**26 + 1, 2.0**26 + 1, np.float32(2**26))
            for scores in ("float32", "float64")
        ]
        loosely = 3 if dtype == "float32" else 2
        assert counts == [loosely, 2, loosely, 2, 3, 1]


@pytest.mark.parametrize("scale", [1, 1e-21, 1e17])
def test_a_distance_from_topk_is_within_itself(scale):
    """At the smallest scale the distances are denormal in float32."""
    queries, items = scale * normal(0, 8, 16), scale * normal(1, 100, 16)
    values, ids = mx.search.topk(queries, placed(items), 1, metric="l2")
    for within in searches(items, "l2"):
        assert_same(parts_of(within(queries, values))[1], ids[:, 0])


@each_metric
def test_a_score_of_zero_is_stored(metric):
    items = np.float32([[1, 0], [0, 1], [-1, 0], [0, 0], [0, 1]])
    for within in searches(items, metric):
        _, columns, values = parts_of(within([0, 1] if metric == "l2" else [1, 0], 0))
        expected = {1: 0, 4: 0} if metric == "l2" else {0: 1, 1: 0, 3: 0, 4: 0}
        assert dict(zip(columns, values, strict=True)) == expected


@each_metric
def test_each_row_has_its_own_threshold_and_lists(metric):
    """There are more rows than are searched at once."""
    rng, rows = np.random.default_rng(0), 40 if EMULATED else 4200
    queries, items, bias = normal(0, rows, 3), normal(1, 40, 3), normal(2, 40)
    whole = np.float32(every_score(queries, items, bias, metric))
    limits = whole[np.arange(rows), rng.integers(40, size=rows)]
    seen, allowed = rng.integers(40, size=(rows, 1)), rng.integers(40, size=(rows, 9))
    unseen, listed = seen != np.arange(40), (allowed[:, :, None] == np.arange(40)).any(axis=1)
    for within in searches(items, metric, bias):
        assert_pairs(within(queries, limits, exclude=seen), whole, limits, metric, unseen)
        pairs = within(queries, limits, exclude=seen, include=allowed)
        assert_pairs(pairs, whole, limits, metric, unseen & listed)


@pytest.mark.parametrize(("rows", "count"), [(0, 5), (3, 0), (0, 0)])
def test_no_queries_or_no_items(rows, count):
    for within in searches(normal(0, count, 4), "dot"):
        for threshold in (0, np.zeros(rows)):
            pairs = within(normal(1, rows, 4), threshold)
            assert_pairs(pairs, np.zeros((rows, count), np.float32), 0, "dot")


@pytest.mark.parametrize(
    "threshold", [np.nan, [0, np.nan, 0], None, "0.5", True, [], [0, 0], np.zeros((3, 5))], ids=repr
)
def test_a_bad_threshold_is_refused(threshold):
    for within in searches(normal(0, 5, 4), "l2"):
        with pytest.raises(mx.MXNetError, match="threshold"):
            within(normal(1, 3, 4), threshold)


@pytest.mark.parametrize(("metric", "dtype"), [("dot", "float64"), ("l2", "float16")])
def test_a_bad_dtype_is_refused(metric, dtype):
    with pytest.raises(mx.MXNetError, match=f"dtype is {dtype}, but must be float32"):
        mx.search.within(normal(0, 3, 4), normal(1, 5, 4), 0, metric=metric, dtype=dtype)


def refusal(within, *arguments, **options):
    with pytest.raises(mx.OutOfMemoryError) as caught:
        within(*arguments, **options)
    message = str(caught.value)
    del caught  # its traceback holds the search's lists
    return message


@pytest.mark.parametrize(
    ("metric", "rows", "count"),
    [("dot", 300, 1), ("cosine", 300, 2), ("l2", 300, 2), ("dot", 1, 2)],
)
def test_a_result_may_take_most_of_the_budget(metric, rows, count):
    depth = 2 if EMULATED else 16
    queries, items = normal(0, rows, depth), normal(1, 100_000 if rows == 1 else 1100, depth)
    whole = np.float32(every_score(queries, items, None, metric))
    for within in searches(items, metric):
        # From room for two copies of the pairs, to room for one.
        for share in (0.6,) if EMULATED else (0.2, 0.33, 0.6):
            limit = score_at(whole.reshape(1, -1), int(share * SPARE / PAIR_BYTES), metric)
            with threads(count), spare_budget(SPARE, mx.cpu()):
                pairs = within(queries, limit)
            assert_pairs(pairs, whole, limit, metric)


@each_metric
@pytest.mark.parametrize(
    "route", ["plain", "for each query"] + ([] if EMULATED else ["mirrored", "wide"])
)
def test_a_refusal_names_a_threshold_that_fits(metric, route):
    shape = (2048, 32) if route == "mirrored" else (1100, 3 if EMULATED else 16)
    items = normal(1, *shape).astype("float64" if route == "wide" else "float32")
    queries = items if route == "mirrored" else items[:200].copy()
    everything = np.full(200 if route == "for each query" else (), sign_of(metric) * np.inf)
    for within in searches(items, metric):
        with spare_budget(SPARE, mx.cpu()):
            message = refusal(within, queries, everything, exclude="self")
            so_far, room = map(
                int, re.search(r"(\d+) pairs so far.*room for (\d+)", message).groups()
            )
            assert ("in place of any" in message) == (route == "for each query")
            threshold = float(re.search(r"A threshold of (\S+) would fit", message)[1])
            found = int(within(queries, threshold, exclude="self").indptr[-1].asscalar())
        assert 0.5 * SPARE / PAIR_BYTES < 0.9 * room < found <= room < so_far


@host_only
@pytest.mark.parametrize("spare", [SPARE, 3 * SPARE // 2])
def test_the_threshold_that_fits_leaves_room_for_the_sweep(spare):
    """A lazy table is read through scratch, here of half a MiB."""
    queries, items = normal(0, 100, 32), array(normal(1, 2048, 32).astype("float64")) * 2
    with spare_budget(spare):
        message = refusal(mx.search.within, queries, items, np.inf, metric="l2")
        assert "would fit" in message
        room, threshold = re.search(r"room for (\d+)\. A threshold of (\S+)", message).groups()
        pairs = mx.search.within(queries, items, float(threshold), metric="l2")
    assert 0.9 * int(room) < len(parts_of(pairs)[1]) <= int(room)


def test_the_threshold_fits_while_the_refusal_is_being_handled():
    queries, items = normal(0, 200, 3), placed(normal(1, 1100, 3).astype("float64"))
    with spare_budget(SPARE, mx.cpu()):
        with pytest.raises(mx.OutOfMemoryError) as caught:
            mx.search.within(queries, items, -np.inf, exclude="self")
        threshold = float(re.search(r"A threshold of (\S+)", str(caught.value))[1])
        pairs = mx.search.within(queries, items, threshold, exclude="self")
    assert len(parts_of(pairs)[1]) > 0.5 * SPARE / PAIR_BYTES


@each_metric
def test_no_threshold_helps_among_ties(metric):
    items = np.ones((400, 4), np.float32)
    best = {"dot": 4, "cosine": 1, "l2": 0}[metric]
    for within in searches(items, metric):
        with spare_budget(SPARE, mx.cpu()):
            message = refusal(within, items[:300], best)
        assert f"No threshold helps, since more than that have the best score, {best}." in message


def test_the_threshold_that_fits_leaves_out_all_of_a_tie():
    items = np.ones((400, 1), np.float32)
    items[::100] = 2
    for within in searches(items, "dot"):
        with spare_budget(SPARE, mx.cpu()):
            message = refusal(within, np.ones((300, 1)), 0)
            pairs = within(np.ones((300, 1)), float(re.search(r"A threshold of (\S+)", message)[1]))
        assert_pairs(pairs, np.tile(items.T, (300, 1)), 2, "dot")


@host_only
@each_metric
@pytest.mark.parametrize("has_bias", [False, True])
def test_near_copies_that_differ_only_in_their_first_values(each_vector_target, metric, has_bias):
    """The screen then looks at a prefix, whose distance is the whole distance."""
    items = normal(1, 2100, 72)
    items /= np.linalg.norm(items, axis=1, keepdims=True)
    items[1050:] = items[:1050]
    items[1050:, :8] += normal(2, 1050, 8) / 50
    items[5], items[6], items[7, 70] = 0, 1e30, np.nan
    bias = normal(3, 2100) / 1000 if has_bias else None
    queries = items[8:308].copy()
    whole = every_score(queries, items, bias, metric)
    on_the_copy = whole[np.arange(300), np.arange(1058, 1358)]
    pairs = mx.search.within(queries, items, on_the_copy, bias, metric, dtype=whole.dtype)
    assert_pairs(pairs, whole, on_the_copy, metric)
    if not has_bias:
        middle = np.median(on_the_copy)
        mirrored = mx.search.within(items, items, middle, None, metric, dtype=whole.dtype)
        assert_pairs(mirrored[8:308], whole, np.full(300, middle), metric)
