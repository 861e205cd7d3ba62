"""Each metric's shortcuts, on inputs that would make them go wrong."""

import numpy as np
import pytest

import mxpool as mx
from search_support import (
    METRICS,
    assert_best,
    assert_pairs,
    assert_searches,
    every_score,
    lists,
    parts_of,
    placed,
    score_at,
    sign_of,
    widest,
)
from support import (
    EMULATED,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    host_only,
    normal,
    spare_budget,
    threads,
)

ROWS, ITEMS = (3, 150) if EMULATED else (17, 1100)
each_metric = pytest.mark.parametrize("metric", METRICS)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("depth", [1, 2, 15, 16, 17, 4100])
def test_each_depth(each_vector_target, metric, depth):
    rows, count = (ROWS, ITEMS) if depth < 100 else (2, 9 if EMULATED else 70)
    assert_searches(normal(0, rows, depth), normal(1, count, depth), 4, normal(2, count), metric)


@host_only
@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("depth", [4096, 4100])
def test_long_tables_on_both_sides_of_the_deepest_screen(metric, depth):
    items = normal(1, 32, depth)[np.arange(1024) % 32]
    items[:, -1] = normal(2, 1024)
    assert_searches(items[:2] + 0.01, items, 4, None, metric)


@each_metric
@pytest.mark.parametrize("kind", ["not numbers", "all but a few masked", "huge", "cancelling"])
def test_biases(each_vector_target, metric, kind):
    queries = normal(0, 1, 20) + 1e-6 * normal(1, ROWS, 20)
    items, bias = normal(2, ITEMS, 20), normal(3, ITEMS)
    if kind == "not numbers":
        largest = np.finfo(np.float32).max
        bias[[0, 40, 41, 99, 120, -1]] = np.nan, np.inf, -np.inf, largest, -largest, np.nan
    elif kind == "all but a few masked":
        bias[:-3] = np.resize([np.nan, sign_of(metric) * np.inf], ITEMS - 3)
    elif kind == "huge":
        bias = bias - 1e7
    else:
        bias = -np.float32(every_score(queries[:1], items, None, metric)[0])
    assert_searches(queries, items, 6, bias, metric)


@pytest.mark.parametrize("depth", [2, 17])
@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        *(("float64", 1e15), ("int32", 2**31 - 99)),
        *(("int64", 2**53 - 99), ("int64", 2**53), ("int64", -(2**63) + 99)),
    ],
)
def test_distances_are_those_of_the_tables_own_values(dtype, offset, depth):
    queries, items = (
        np.int64(8 * normal(seed, count, depth)) for seed, count in enumerate([ROWS, ITEMS])
    )
    whole = np.float64(((queries[:, None] - items) ** 2).sum(axis=2))
    queries, items = ((each + offset).astype(dtype) for each in (queries, items))
    assert_same(every_score(queries, items, None, "l2"), whole)
    assert_searches(queries, items, 4, None, "l2")


def test_the_ends_of_int64_do_not_wrap_around():
    items = np.int64([[2**63 - 1], [-(2**63)], [0], [2**63 - 2]])
    values, ids = mx.search.topk(items[:1], placed(items), 4, metric="l2", dtype="float64")
    assert (values.tolist(), ids.tolist()) == ([[0, 1, 2.0**126, 2.0**128]], [[0, 3, 2, 1]])


def test_distances_that_round_alike_keep_their_order():
    items = np.zeros((ITEMS, 16), np.float32)
    items[:, 0], items[:, 1] = 1, 2.0**-24 * np.arange(ITEMS)[::-1]
    values, ids = mx.search.topk(np.zeros((ROWS, 16)), placed(items), 3, metric="l2")
    assert_same(values, np.ones((ROWS, 3), np.float32))
    assert_same(ids, np.tile(ITEMS - np.arange(1, 4), (ROWS, 1)))


@host_only
@each_metric
@pytest.mark.parametrize("count", [1, 2])
def test_a_copy_of_an_item_that_was_left_out_is_found(each_vector_target, metric, count):
    rng, queries = np.random.default_rng(0), normal(0, 17, 16)
    items = normal(1, 3, 16)[rng.integers(3, size=3000)]
    items[2900::7, -1] *= 1 + 2.0**-22  # nearly copies
    ids, whole = np.arange(3000), every_score(queries, items, None, metric)
    better = np.where(ids % 600 == 599, -sign_of(metric) * 2.0**-18, 0).astype(np.float32)
    with threads(count):
        assert_searches(queries, items, 5, None, metric)
        assert_searches(queries, items, 5, better, metric)
        assert_searches(queries, items, 5, None, metric, ids >= 150 * np.arange(1, 18)[:, None])
        index, live = mx.search.Index(items, None, metric), ids >= 700  # too few to be rewritten
        index.remove(ids[~live])
        index.update(ids[700:704], items[700:704])  # these are now searched last
        limits = score_at(whole, 0, metric)
        assert_best(index.topk(queries, 5), whole, 5, metric, live)
        pairs = index.within(queries, limits, dtype=widest(metric))
        assert_pairs(pairs, whole, limits, metric, live)


def sampled_ids(count, step):
    """Those of Guess in nearest.cc."""
    places = np.arange(count // step, dtype=np.uint64)
    mixed = places * (places + np.uint64(7)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(places) * step + np.int64(mixed >> np.uint64(57)) % step


@host_only
@each_metric
@pytest.mark.parametrize(("k", "step"), [(20, 128), (64, 16)])
@pytest.mark.parametrize("kind", ["best", "worst", "not numbers", "ties", "rising"])
def test_whatever_the_sample_holds(metric, k, step, kind):
    """Rows look in opposite directions, so only every other one is misled."""
    count, sample = 16_500, sampled_ids(16_500, step)
    queries, items = 0.01 * normal(0, 8, 16), 0.1 * normal(1, count, 16)
    queries[:, 0] = np.resize([3, -3], 8)
    if kind == "rising":
        items[:, 0] = np.linspace(-1, 1, count)
    elif kind == "ties":
        items[sample] = items[::1000] = np.eye(16)[0]
    else:
        items[sample, 0] = {"best": 2, "worst": -1e6, "not numbers": np.nan}[kind]
    whole, index = every_score(queries, items, None, metric), mx.search.Index(items, None, metric)
    seen = np.zeros(whole.shape, bool)
    seen[np.arange(8), whole.argsort(axis=1)[:, 0 if metric == "l2" else -1]] = True
    assert_best(index.topk(queries, k, lists(seen)), whole, k, metric, ~seen)
    for include in (True, np.arange(count) < count - 50):
        listed = None if include is True else np.flatnonzero(include)
        found = mx.search.topk(queries, items, k, None, metric, lists(seen), listed)
        assert_best(found, whole, k, metric, ~seen & include)


@host_only
@pytest.mark.parametrize(
    ("metric", "dtype"), [*((each, "float32") for each in METRICS), ("l2", "float64")]
)
def test_a_table_against_itself_has_the_bits_of_the_plain_search(metric, dtype):
    rng, count = np.random.default_rng(0), 2051
    items = (normal(0, count, 33) * np.exp(normal(1, count, 1) / 2)).astype(dtype)
    items[::3] = 1e3 + items[::3] / 7
    items[5::40], items[7], items[1900], items[600, 2], items[1500] = items[5], 0, 0, np.nan, 1e15
    neighbours = rng.integers(-1, count, (count, 4))
    neighbours[5::40] = 5, 45, 2045, -1  # one side of a pair is excluded, and not the other
    for exclude, workers in [("self", 1), (neighbours, 2)]:
        options = {"metric": metric, "exclude": exclude, "dtype": widest(metric)}
        with threads(workers):
            plain = mx.search.topk(items.copy(), items, 4, **options)
            limits = np.nan_to_num(plain[0][np.arange(count), rng.integers(4, size=count)])
            plain += parts_of(mx.search.within(items.copy(), items, limits, **options))
            mirrored = mx.search.topk(items, items, 4, **options)
            mirrored += parts_of(mx.search.within(items, items, limits, **options))
        for found, expected in zip(mirrored, plain, strict=True):
            assert_same_bits(found, expected)


@host_only
@each_metric
def test_the_budget_changes_no_bit(metric):
    """The table is lazy, so a small budget reads it in blocks."""
    queries, stored = normal(0, 300, 32), normal(1, 17_000, 32)
    items, results = array(stored) * 2, []
    for spare in (1000 * MiB, MiB // 2):
        with spare_budget(spare):
            values, ids = mx.search.topk(queries, items, 20, metric=metric)
            pairs = mx.search.within(queries, items, values[:, 9], metric=metric)
            results.append((values, ids, *parts_of(pairs)))
    for found, expected in zip(*results, strict=True):
        assert_same_bits(found, expected)
    whole = every_score(queries[-2:], 2 * stored, None, metric)
    assert_best((values[-2:], ids[-2:]), whole, 20, metric)
