"""The keys that the core spells out itself, and their near misses, beside NumPy."""

import itertools

import numpy as np
import pytest

import mxpool as mx

nd = mx.nd
VALUES = np.arange(120, dtype=np.float32).reshape(6, 4, 5)
PARTS = [2, -4, slice(None), slice(1, 3), slice(-2, None, -2), slice(2, 2), slice(0, 2**70, 3)]
LISTS = [[3, -1, 0], np.array([1, -2], np.int32), np.arange(4)[::-2], np.array([2, 0], ">i8")]


def keys():
    yield from PARTS + LISTS
    yield from itertools.product(PARTS + LISTS, PARTS)
    yield from itertools.product(PARTS[:4], PARTS[:4], LISTS)


def test_reads_and_writes():
    array = nd.array(VALUES)
    for key in keys():
        np.testing.assert_array_equal(array[key].asnumpy(), VALUES[key], str(key), strict=True)
        target, expected = array.copy(), VALUES.copy()
        target[key] += 1000
        expected[key] += 1000
        np.testing.assert_array_equal(target.asnumpy(), expected, str(key))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "float16"])
def test_our_arrays_as_keys(dtype):
    array, expected = nd.array(VALUES), VALUES.copy()
    ids = nd.array([5, -2, 0], dtype=dtype)
    array[ids] *= 2
    expected[[5, -2, 0]] *= 2
    np.testing.assert_array_equal(array.asnumpy(), expected)


@pytest.mark.parametrize(
    "key", [6, -7, 2**64, (0, 4), [0, 6], np.array([-7]), np.float32([np.nan]), (0, 0, 0, 0)]
)
def test_wrong_keys_are_refused(key):
    array = nd.array(VALUES)
    with pytest.raises(IndexError):
        array[key]
    with pytest.raises(IndexError):
        array[key] = 0


def test_a_gradient_goes_to_the_rows_that_were_read():
    array, ids = nd.ones((4, 2)), np.array([1, 3])
    array.attach_grad()
    with mx.autograd.record():
        total = array[ids].sum()
    ids[:] = 0
    total.backward()
    assert array.grad[:, 0].tolist() == [0, 1, 0, 1]
