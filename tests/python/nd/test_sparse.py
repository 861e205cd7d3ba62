import numpy as np
import pytest

import mxpool as mx
from support import DTYPES, MiB, array, assert_same, huge_lookup, spare_budget


def test_unsorted_indices_are_sorted():
    a = mx.nd.sparse.row_sparse_array(([[5, 6], [1, 2], [3, 4]], [4, 0, 2]))
    assert a.shape == (5, 2)
    assert_same(a.indices, [0, 2, 4])
    assert_same(a.data, np.float32([[1, 2], [3, 4], [5, 6]]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(50_000,), (3000, 5), (4, 3, 70_001)])
def test_tostype_both_ways(dtype, shape):
    values = np.zeros(shape, dtype)
    values.flat[np.random.default_rng(0).integers(values.size // 2, values.size, 40)] = 1
    rows = np.flatnonzero(values.reshape(shape[0], -1).any(axis=1))
    sparse = array(values)[::-1][::-1].tostype("row_sparse")
    assert isinstance(sparse, mx.nd.sparse.RowSparseNDArray)
    assert_same(sparse.indices, rows)
    assert_same(sparse.data, values[rows])
    assert_same(sparse.tostype("default"), values)


def test_tostype_streams_an_input_larger_than_the_budget():
    out = huge_lookup()[:3]
    with spare_budget(16 * MiB):
        assert_same(out.tostype("row_sparse").indices, [1])


def test_retain_sorts_and_stores_missing_rows_as_zeros():
    a = mx.nd.sparse.row_sparse_array(([[1], [2]], [1, 3]), shape=(5, 1))
    kept = a.retain(mx.nd.array([3, 0]))
    assert_same(kept.indices, [0, 3])
    assert_same(kept.data, np.float32([[0], [2]]))


def test_the_parts_are_copies():
    a = mx.nd.sparse.row_sparse_array(([[1], [2]], [1, 3]))
    data, indices = a.data, a.indices
    data[0] = 9
    indices[:] = 0
    assert_same(a, np.float32([[0], [1], [0], [2]]))


def test_copies_keep_the_storage_type(ctx):
    a = mx.nd.sparse.row_sparse_array(([[1], [2]], [1, 3]), shape=(10**9, 1))
    target = mx.nd.sparse.zeros("row_sparse", a.shape, mx.cpu(1), "int32")
    for other in (a.copy(), a.as_in_context(mx.cpu(1)).as_in_context(ctx), a.copyto(target)):
        assert_same(other.indices, [1, 3])
        assert_same(other.data, np.array([[1], [2]], other.dtype))
    assert repr(a) == f"\n<RowSparseNDArray 1000000000x1 @{ctx}>"
