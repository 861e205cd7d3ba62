"""The GPU's fused top-k where it scores only parts of a group, and where the table is deep."""

import numpy as np
import pytest

import mxpool as mx
from support import (
    EMULATED,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    emulator_counts,
    emulator_only,
    gpu_only,
    normal,
    spare_budget,
)

pytestmark = gpu_only
nd = mx.nd


def check(scores, k, ascending=False, seen=None):
    assert "one fused sweep" in scores.explain(k=k)
    whole = scores.asnumpy()
    values, best = nd.topk(
        scores, k=k, ret_typ="both", dtype="int64", is_ascend=ascending, exclude=seen
    )
    expected = []
    for row, columns in zip(whole, seen or [[]] * len(whole), strict=True):
        order = np.argsort(row if ascending else -row, kind="stable")
        expected.append(order[~np.isin(order, columns)][:k])
    assert_same(best, expected)
    assert_same_bits(values, np.take_along_axis(whole, best.asnumpy(), 1))


def layer(queries, table, bias):
    return nd.FullyConnected(array(queries), array(table), array(bias), len(table))


def test_the_main_job_is_fused_at_a_large_k():
    scores = nd.dot(nd.ones((1000, 64)), nd.ones((1, 64)).broadcast_to((2_997_129, 64)).T)
    for head in (scores, scores.softmax()):
        assert "topk(k=1000): one fused sweep" in head.explain(k=1000)


@pytest.mark.parametrize("kind", ["random", "rising", "tied", "offset", "special"])
@pytest.mark.parametrize("rows", [2, 9])  # exact bounds, and the screen's
def test_any_scores(kind, rows):
    items, k = (33_003, 210) if EMULATED else (1_000_003, 1000)
    queries, table, bias = normal(0, rows, 4), normal(1, items, 4), normal(2, items)
    if kind == "rising":
        bias = np.sort(bias) * 30
    elif kind == "tied":
        queries, table, bias = np.round(queries), np.round(table / 2), bias * 0
    elif kind == "offset":
        bias += 3e6
    elif kind == "special":
        bias[::3], bias[5::1000], bias[7::11], bias[1280:1408] = -np.inf, np.inf, np.nan, np.nan
        table[100::5000, 0], table[101::50, 1], table[102::3000, 2] = np.inf, np.nan, -1e38
        queries[0, 1] = np.nan
    scores = layer(queries, table, bias)
    ascending = kind in {"tied", "offset"} if rows == 2 else kind in {"random", "special"}
    best = np.argsort(scores[1].asnumpy() * (1 if ascending else -1))
    check(scores, k, ascending, [[], best[: 3 * k : 2].tolist()] + [[]] * (rows - 2))


@pytest.mark.parametrize(("depth", "by_items"), [(7, True), (7, False), (36, False)])
def test_any_layout_of_the_table(depth, by_items):
    table = normal(1, 3001, depth)
    right = array(table).T if by_items else array(table.T.copy())
    check(nd.dot(array(normal(0, 9, depth)), right), 20)


def test_a_softmax():
    scores = layer(normal(0, 9, 4), normal(1, 20_000, 4), normal(2, 20_000))
    check(scores.softmax(), 100)


def test_a_computed_table_comes_in_blocks():
    scores = nd.dot(array(normal(0, 2, 48)), array(normal(1, 20_000, 48)) * 2, transpose_b=True)
    with spare_budget(2 * MiB):
        check(scores, 150)


@emulator_only
@pytest.mark.parametrize(("rows", "launches"), [(1, 3), (9, 4)])
def test_parts_take_no_more_launches(rows, launches):
    scores = layer(normal(0, rows, 4), normal(1, 16_000, 4), normal(2, 16_000))
    scores.topk(k=100)  # backs the pages
    with emulator_counts("launches", "host_waits") as counts:
        scores.topk(k=100)
    assert counts == {"launches": launches, "host_waits": 0}


def test_a_deep_table_and_many_rows():
    rows, items, depth, k = (130, 390, 388, 1) if EMULATED else (1000, 100_003, 771, 100)
    queries, table, bias = normal(0, rows, depth), normal(1, items, depth), normal(2, items)
    table[5, -1], table[-1, 200], queries[-1, 0] = np.nan, np.inf, 0
    scores = layer(queries, table, bias)
    check(scores, k)
    if EMULATED:
        with emulator_counts("launches", "host_waits") as counts:
            scores.topk(k=k)
        assert counts == {"launches": 5, "host_waits": 0}
