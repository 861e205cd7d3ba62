"""Rows that the CPU sorts, whole or as far as k, beside NumPy's stable sort."""

import numpy as np
import pytest

import mxpool as mx

nd = mx.nd
DTYPES = ["float16", "float32", "float64", "int8", "int32", "int64"]


def hard_rows(dtype, length):
    """Random, tied, sorted, periodic and extreme values, and some that differ in the last bits."""
    rng = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        spread = rng.standard_normal(length).astype(dtype)
        odd = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, limits.smallest_subnormal]
        close = 1 + rng.integers(50, size=length) * limits.eps
    else:
        limits = np.iinfo(dtype)
        spread = rng.integers(limits.min, limits.max, length, dtype)
        odd = [0, -1]
        close = rng.integers(50, size=length)
    extremes = rng.choice(np.array([*odd, limits.min, limits.max], dtype), length)
    rows = [spread, extremes, np.sort(spread), np.sort(spread)[::-1], np.arange(length) % 16]
    rows += [np.where(rng.random(length) < 0.1, extremes, close.astype(dtype)), np.ones(length)]
    return np.stack([row.astype(dtype) for row in rows])


def check(values, k, ascending):
    falling = -values if values.dtype.kind == "f" else ~values
    order = np.argsort(values if ascending else falling, kind="stable")[:, :k]
    best = np.take_along_axis(values, order, 1)
    scores = nd.array(values, mx.cpu(), values.dtype)
    settings = {"k": k, "is_ascend": ascending, "dtype": "int64"}
    both = scores.topk(ret_typ="both", **settings)
    for found in (both[0].asnumpy(), scores.topk(ret_typ="value", **settings).asnumpy()):
        np.testing.assert_array_equal(found, best, strict=True)
        np.testing.assert_array_equal(np.signbit(found[best == 0]), np.signbit(best[best == 0]))
    for found in (both[1], scores.topk(ret_typ="indices", **settings)):
        np.testing.assert_array_equal(found.asnumpy(), order)


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_every_size_of_network_and_beyond(dtype):
    for length in [1, 2, 7, 16, 17, 33, 64, 100, 129, 256, 257, 320, 1000]:
        values = hard_rows(dtype, length)
        for k in {1, min(length, 10), (length + 1) // 2, length}:
            check(values, k, ascending=(length + k) % 3 == 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_long_rows_that_threads_share(dtype):
    values = hard_rows(dtype, 40_003)
    check(values, 40_003, True)
    check(values, 25_000, False)


def test_a_sort_of_values_takes_no_memory_for_indices():
    values = np.random.default_rng(0).standard_normal(2**16, np.float32)
    scores = nd.array(values, mx.cpu())
    mx.storage.reset_peak(mx.cpu())
    before = mx.storage.stats(mx.cpu()).in_use
    found = scores.sort()
    assert mx.storage.stats(mx.cpu()).peak_in_use - before == values.nbytes
    np.testing.assert_array_equal(found.asnumpy(), np.sort(values))
