"""Screens dismiss scores by cheap bounds. These inputs would break a bound that is too low."""

import itertools

import numpy as np
import pytest

import mxpool as mx
from search_support import assert_searches
from support import EMULATED, ON_GPU, array, assert_same, host_only, normal, threads

ITEMS = 6007
TABLE = normal(1, ITEMS, 300)
K = 3 if ON_GPU else 5  # few enough for a GPU to fuse


def near_ties(queries, items, rng):
    """The items differ by a few roundings, so every bit of a score counts."""
    return queries, items[0] * (1 + np.float32(2**-22) * items)


def items_round_down(queries, items, rng):
    """Late items lose nearly half a unit of 8 bits in each value, and only so beat the first."""
    unit = 1 / 127
    queries[:], items[:] = 0, 0
    queries[:, 1:5], items[:, 0] = 1, np.resize([-1, 0, 1], ITEMS)
    items[: 3 * K, 1] = 4 * 0.49 * unit
    items[4001::99, 1:5] = unit * np.linspace(0.491, 0.499, len(items[4001::99]))[:, None]
    return queries, items


def queries_round_down(queries, items, rng):
    """The same for the queries' values, against items of the sample's greatest length."""
    queries[:], queries[:, 0] = 0.499, 127
    items[:] = np.where(np.arange(ITEMS) % 3 == 1, 0.9, 0)[:, None]
    items[2::3] = -0.9
    items[4001::100] = np.linspace(0.91, 1, len(items[4001::100]))[:, None]
    items[:, 0] = 0
    return queries, items


def aligned(queries, items, rng):
    """Scores equal the product of the lengths, and sums of bytes are as large as they can be."""
    queries[:] = 1
    items *= 0.01
    items[::7] = 1 + 1e-6 * rng.random((len(items[::7]), 1))
    items[1::7] *= 100
    return queries, items


def long_tailed(queries, items, rng):
    return queries, items * np.exp(2 * rng.standard_normal((ITEMS, 1)))


def far_from_the_origin(queries, items, rng):
    return queries, items + 3e5 * queries[0]


def rounding_to_bfloat16(queries, items, rng):
    """The last items are the best, by less than they lose. The first lose nothing."""
    queries[:], items[:] = 1, 1
    items[:3000, 0] += 2**-4
    items[3000:] += np.linspace(0.9, 0.99, ITEMS - 3000)[:, None] * 2**-8
    return queries, items


def cancelling(queries, items, rng):
    queries[:, -1], items[:, 0] = queries[:, 0], items[:, 0] * 1e7
    items[:, -1] = -items[:, 0]
    return queries, items


def any_magnitude(queries, items, rng):
    return tuple(each * 10.0 ** rng.integers(-30, 12, (len(each), 1)) for each in (queries, items))


def denormal(queries, items, rng):
    return queries * 1e-22, items * 1e-22


def overflowing(queries, items, rng):
    queries[:] = 1
    items[4000::700] = 0
    items[4000::700, [0, 1, 16, 17]] = np.outer([1, -1, 1], [3e38, 3e38, -3e38, -3e38])
    return queries, items


def not_numbers(queries, items, rng):
    for value in (np.nan, np.inf, -np.inf):
        items[rng.integers(ITEMS, size=3), rng.integers(items.shape[1], size=3)] = value
    return queries, items


def odd_queries(queries, items, rng):
    queries[0, 3], queries[-1, 5] = np.inf, np.nan
    return queries, items


def zeros(queries, items, rng):
    queries[0], items[::3] = 0, 0
    return np.abs(queries), -np.abs(items)


SHAPES = [
    *(near_ties, items_round_down, queries_round_down, aligned, long_tailed, far_from_the_origin),
    *(rounding_to_bfloat16, cancelling, any_magnitude, denormal, overflowing, not_numbers),
    *(odd_queries, zeros),
]
MASKING = np.where(np.arange(ITEMS) % 5 == 0, -np.inf, normal(3, ITEMS) + 1e4).astype(np.float32)
# Depth, bias and threads.
CASES = [(33, None, 1), (64, normal(2, ITEMS) * 1e-6, 2), (300, MASKING, 1), (130, None, 2)]


def assert_is_sorting(found, whole, sign=1):
    keys = -sign * whole
    limit = np.partition(keys, K - 1)[:, K - 1 : K]
    rows = [np.flatnonzero(~(row > most)) for row, most in zip(keys, limit, strict=True)]
    expected = [
        own[np.argsort(row[own], kind="stable")[:K]] for row, own in zip(keys, rows, strict=True)
    ]
    assert_same(found[1], expected)
    assert_same(found[0], np.take_along_axis(whole, np.array(expected), -1))


@pytest.mark.parametrize("shape_inputs", SHAPES)
def test_the_result_is_that_of_sorting_every_score(each_vector_target, shape_inputs):
    rng = np.random.default_rng(0)
    for depth, bias, count in CASES[: 2 if EMULATED else 4]:
        inputs = shape_inputs(normal(0, 10 if ON_GPU else 21, depth), TABLE[:, :depth].copy(), rng)
        queries, items = (array(each.astype(np.float32)) for each in inputs)
        biases = None if bias is None else array(bias)
        index = None if ON_GPU else mx.search.Index(items, bias)
        for rows, sign in itertools.product([10] if ON_GPU else [1, 3, 10, 21], (1, -1)):
            scores = mx.nd.FullyConnected(queries[:rows] * sign, items, biases, ITEMS, bias is None)
            whole = scores.asnumpy()
            with threads(count):
                found = mx.nd.topk(scores, k=K, ret_typ="both", dtype="int64", is_ascend=sign < 0)
                assert_is_sorting(found, whole, sign)
                if index is not None and sign > 0:
                    assert_is_sorting(index.topk(queries[:rows], K), whole)


@host_only
@pytest.mark.parametrize("depth", [40, 4096, 4100])
def test_narrow_tables_and_deep_ones_are_fused(each_vector_target, depth):
    items = normal(1, 1100, depth).astype(np.float16)
    items[5, 7], items[900, 3] = np.inf, np.nan
    table = array(items).astype("float32")
    for rows in (5, 17):
        scores = mx.nd.dot(array(normal(0, rows, depth)), table, transpose_b=True)
        assert "one fused sweep" in scores.explain(k=K)
        assert_is_sorting(mx.nd.topk(scores, k=K, ret_typ="both", dtype="int64"), scores.asnumpy())


def tight_clusters(queries, items, rng):
    """A product's error is far above any distance inside a cluster."""
    centres = 1e5 * items[:3]
    return tuple(each + centres[np.arange(len(each)) % 3] for each in (queries, items))


def misleading_centre(queries, items, rng):
    """The items that a centre is chosen from are far from all others."""
    items[np.arange(63) * ITEMS // 63] += 1e7
    return queries, items


def on_a_sphere(queries, items, rng):
    """Every item is about as far from the queries as any other."""
    return 1 + 1e-7 * queries, 1 + items / np.linalg.norm(items, axis=1, keepdims=True)


def short_and_long(queries, items, rng):
    """Lengths on both sides of 2^-40 and 2^40, where the screens give up, and of overflow."""
    powers = [-135, -70, -44, -43, -42, 36, 37, 38, 62, 120]
    return tuple(each * 2.0 ** rng.choice(powers, (len(each), 1)) for each in (queries, items))


def rounded_apart(queries, items, rng):
    """In float32 the queries go down, and the nearest items up. The others go down too."""
    halfway = 1 + 2.0**-24
    wide = halfway - 2.0**-26 * np.abs(np.float64(items)) / 8
    wide[4001::50] = halfway + 2.0**-36 * np.abs(np.float64(items[4001::50]))
    return halfway - 2.0**-36 * np.abs(np.float64(queries)), wide


def wide_queries(queries, items, rng):
    """Only the queries are float64, and they lie between the items' values."""
    return 1.5 + 2.0**-24 * np.float64(queries), 1.5 + 2.0**-23 * items


def wide_and_close(queries, items, rng):
    """Rounding to float32 changes each distance by about a thousandth."""
    return tuple(1e4 + np.float64(each) for each in (queries, items))


def beyond_float32(queries, items, rng):
    powers = [-150, -50, 0, 50, 150]
    return tuple(each * 10.0 ** rng.choice(powers, (len(each), 1)) for each in (queries, items))


WIDE = [rounded_apart, wide_queries, wide_and_close, beyond_float32]
FOR_BOTH = [
    *(near_ties, items_round_down, queries_round_down, aligned, not_numbers, odd_queries, zeros),
    *(tight_clusters, misleading_centre, short_and_long),
]
HOSTILE = {
    "dot": [near_ties, items_round_down, queries_round_down, aligned, cancelling, denormal],
    "cosine": [*FOR_BOTH, rounding_to_bfloat16, beyond_float32],
    "l2": [*FOR_BOTH, on_a_sphere, *WIDE],
}
if EMULATED:  # a GPU has one screen, for products
    HOSTILE = {
        "dot": [rounding_to_bfloat16, aligned],
        "cosine": [near_ties, short_and_long, beyond_float32],
        "l2": [not_numbers, rounded_apart],
    }


@pytest.mark.parametrize(
    ("metric", "shape_inputs"), [(metric, each) for metric in HOSTILE for each in HOSTILE[metric]]
)
def test_each_metric_keeps_a_score_that_lies_on_its_bar(each_vector_target, metric, shape_inputs):
    rng = np.random.default_rng(0)
    for depth, count in [(17, 1), (66, 2)][: 1 if EMULATED else 2]:
        inputs = shape_inputs(normal(0, 10 if ON_GPU else 17, depth), TABLE[:, :depth].copy(), rng)
        queries, items = inputs if shape_inputs in WIDE else map(np.float32, inputs)
        with threads(count):
            assert_searches(queries, items, K, None, metric)
