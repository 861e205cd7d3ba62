"""The GPU's top-k by each of its routes, and how much work those take."""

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
    run_python,
    spare_budget,
)

pytestmark = gpu_only
nd = mx.nd


def layer(rows, items, depth):
    weight, bias = array(normal(1, items, depth)), array(normal(2, items))
    return nd.FullyConnected(array(normal(0, rows, depth)), weight, bias, items)


def best_in(row, k):
    """As a stable sort of the whole row would, which takes far longer. NaN comes last."""
    contenders = np.flatnonzero(~(-row > np.partition(-row, k - 1)[k - 1]))
    return contenders[np.argsort(-row[contenders], kind="stable")[:k]]


def check(scores, k, seen=None):
    whole = scores.asnumpy()
    values, best = nd.topk(scores, k=k, ret_typ="both", dtype="int64", exclude=seen)
    for row, columns in enumerate(seen or []):
        whole[row, columns] = np.nan
    assert_same(best, [best_in(row, k) for row in whole])
    assert_same_bits(values, np.take_along_axis(whole, best.asnumpy(), 1))


@pytest.mark.parametrize("order", ["random", "rising", "falling", "tied", "clustered"])
@pytest.mark.parametrize("k", [3, 400])
def test_more_groups_than_threads_in_any_order(order, k):
    length = 128 * 700 + 5 if EMULATED else 2_997_129
    row = normal(0, length)
    row = {
        "random": row,
        "rising": np.sort(row),
        "falling": -np.sort(row),
        "tied": np.round(row / 2),
        # All of one thread's groups are better than any other's.
        "clustered": row + 9 * (np.arange(length) // 128 % 256 == 7),
    }[order]
    scores = array(np.float32([row, -row]))
    check(scores, k)
    check(scores, k, [np.argsort(-row)[:900].tolist(), []])


def test_a_deep_softmax_of_many_rows_is_fused_to_the_same_bits():
    shares = layer(33, 24 * 9 * 16, 260).softmax()
    assert "one fused sweep" in shares.explain(k=1)
    check(shares, 1)


@pytest.mark.skipif(EMULATED, reason="too slow for the emulator")
@pytest.mark.parametrize(("rows", "depth"), [(1, 64), (8, 64), (300, 64), (150, 771)])
def test_a_large_catalogue_in_several_blocks(rows, depth):
    scores = layer(rows, 300_007, depth)
    for spare in (4 * MiB, 512 * MiB):
        with spare_budget(spare):
            check(scores[:, 5:], 10)
            check(scores.softmax(), 10)


@emulator_only
@pytest.mark.parametrize(
    ("rows", "work", "launches", "waits"),
    [
        (1, lambda scores: scores.topk(k=2), 3, 0),
        (8, lambda scores: scores.topk(k=2), 3, 0),
        (12, lambda scores: scores.topk(k=2), 4, 0),
        (12, lambda scores: scores.softmax().topk(k=2), 8, 1),
        (3, lambda scores: scores.materialize(), 1, 0),
        (3, lambda scores: scores.sum(1).materialize(), 3, 0),
        (3, lambda scores: scores.softmax().materialize(), 2, 0),
    ],
)
def test_launches_and_host_waits(rows, work, launches, waits):
    scores = layer(rows, 16_000, 8)
    work(scores)  # backs the pages
    with emulator_counts("launches", "host_waits") as counts:
        work(scores)
    assert counts == {"launches": launches, "host_waits": waits}


@emulator_only
def test_a_large_k_sorts_whole_blocks():
    scores = array(normal(0, 2, 20_000))
    with emulator_counts("launches") as counts:
        check(scores, 1025)
    assert counts["launches"] <= 20


@emulator_only
def test_a_csr_product_and_a_lookup_take_no_host_loop():
    table, ids = array(normal(0, 500, 16)), array(np.arange(5000) % 500)
    left = array(np.maximum(normal(1, 700, 500) - 2, 0)).tostype("csr")
    mx.storage.empty_cache()  # cutting a cached large page would wait
    with emulator_counts("launches", "host_waits") as counts:
        nd.dot(left, table).materialize()
    assert counts == {"launches": 1, "host_waits": 0}
    with emulator_counts("launches", "host_waits") as counts:
        table.take(ids, mode="raise").materialize()
    assert counts == {"launches": 1, "host_waits": 0}


@emulator_only
@pytest.mark.parametrize(
    ("machine", "screens", "warns"),
    [
        ("", True, False),
        ("compute_capability=75", False, False),
        ("faulty_tensor_cores=1", False, True),
    ],
)
def test_the_screen_runs_only_on_tensor_cores_that_pass_their_check(machine, screens, warns):
    result = run_python(
        """
        import ctypes
        count = ctypes.CDLL("libmxpool.so").cuda_emulator_get
        rng = np.random.default_rng(0)
        queries, items = (rng.standard_normal((rows, 16), np.float32) for rows in (40, 7000))
        scores = mx.nd.dot(mx.nd.array(queries, ctx), mx.nd.array(items, ctx), transpose_b=True)
        before = count(b"matrix_instructions")
        best = scores.topk(k=2).asnumpy()
        print((best == np.argsort(-queries @ items.T)[:, :2]).all())
        print(count(b"matrix_instructions") > before)
        """,
        check=False,
        CUDA_EMULATOR=machine,
    )
    assert result.stdout == f"True\n{screens}\n"
    assert ("tensor cores of gpu(0) failed" in result.stderr) == warns
