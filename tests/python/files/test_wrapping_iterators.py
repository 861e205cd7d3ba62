"""PrefetchingIter and ResizeIter."""

import numpy as np
import pytest

import mxpool as mx


def numbers(count, size=2):
    return mx.io.NDArrayIter(np.arange(count), -np.arange(count), size)


def firsts(batches):
    return [int(batch.data[0][0].asscalar()) for batch in batches]


def test_prefetching_joins_renames_and_resets(ctx):
    batches = mx.io.PrefetchingIter([numbers(5), numbers(5)], [{"data": "a"}, {"data": "b"}])
    assert batches.provide_data == [("a", (2,)), ("b", (2,))]
    batch = batches.next()
    assert [array.context for array in batch.data + batch.label] == [ctx] * 4
    batches.reset()
    assert [batch.pad for batch in batches] == [0, 0, 1]
    assert firsts(batches) == []
    batches.reset()
    assert firsts(batches) == [0, 2, 4]


def test_prefetching_hands_errors_on():
    class Broken(mx.io.NDArrayIter):
        def next(self):
            raise KeyError("the user's own")

    with pytest.raises(KeyError, match="own"):
        mx.io.PrefetchingIter(Broken(np.ones(2))).next()
    with pytest.raises(ValueError, match="differ in length"):
        list(mx.io.PrefetchingIter([numbers(2), numbers(4)]))


def test_resizing_wraps_around():
    batches = mx.io.ResizeIter(numbers(6), 4, reset_internal=False)
    assert firsts(batches) == [0, 2, 4, 0]
    batches.reset()
    assert firsts(batches) == [2, 4, 0, 2]
