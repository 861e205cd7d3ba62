import numpy as np
import pytest

import mxpool as mx
from support import (
    DTYPES,
    array,
    assert_same,
    assert_same_bits,
    from_chunks,
    host_only,
    normal,
    spare_budget,
)

nd = mx.nd


def sparse_values(rows, columns, dtype=np.float32):
    return ((normal(0, rows, columns) > 1) * (1 + np.abs(9 * normal(1, rows, columns)))).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_to_and_from_dense(dtype):
    values = sparse_values(40, 300, dtype)
    csr = array(values).tostype("csr")
    assert_same(csr.data, values[values != 0])
    assert_same(csr.indices, np.nonzero(values)[1])
    assert_same(from_chunks(csr), values)
    assert_same(csr[5:30:4], values[5:30:4])
    assert_same(csr.tostype("default")[[3, 3, 0], ::-7], values[[3, 3, 0], ::-7])


def test_to_and_from_scipy():
    sparse = pytest.importorskip("scipy.sparse")
    messy = sparse.csr_matrix((np.float64([1, 2, 4]), [3, 0, 3], [0, 3, 3]), shape=(2, 5))
    for source in (messy, messy.tocoo(), messy.tocsc()):
        csr = nd.array(source)
        assert_same(csr, np.float64([[2, 0, 0, 5, 0], [0] * 5]))
        assert_same(csr.asscipy().toarray(), csr)
    assert_same(messy.indices, np.int32([3, 0, 3]))


def test_columns_in_any_order():
    assert_same(
        nd.sparse.csr_matrix(([1, 2, 3], [2, 0, 1], [0, 2, 3])), np.float32([[2, 0, 1], [0, 3, 0]])
    )
    assert_same(
        nd.sparse.csr_matrix(([1, 2, 3], ([1, 0, 1], [1, 2, 1]))),
        np.float32([[0, 0, 2], [0, 4, 0]]),
    )


@pytest.mark.parametrize("columns", [1, 16, 37])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_dot(columns, stype):
    left, right = sparse_values(500, 90), normal(2, 90, columns)
    left[7], right[::4] = 0, 0
    csr = array(left).tostype("csr")
    product = nd.dot(csr, array(right).tostype(stype))
    np.testing.assert_allclose(product, left.astype(np.float64) @ right, atol=1e-4)
    assert_same_bits(product[[499, 7, 3]], product.asnumpy()[[499, 7, 3]])
    np.testing.assert_allclose(
        nd.dot(csr, product, True),
        left.T.astype(np.float64) @ product.asnumpy(),
        rtol=1e-4,
        atol=0.05,
    )


def test_the_cost_follows_the_stored_values():
    size = 2**40
    csr = nd.sparse.csr_matrix(([2, 3], [5, size - 1], [0, 2, 2]), shape=(2, size))
    weight = nd.sparse.row_sparse_array((np.float32([[1, 10]]), [size - 1]), shape=(size, 2))
    assert_same(nd.dot(nd.square(csr * 2), weight), np.float32([[36, 360], [0, 0]]))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("function", [np.add, np.subtract, np.multiply])
def test_arithmetic_stays_sparse(stype, function):
    a, b = (
        normal(i, 30, 20) * (normal(i + 2, 30, 20) > 0) * (normal(i + 4, 30, 1) > 0) for i in (0, 1)
    )
    result = getattr(nd, function.__name__)(
        nd.array(a).tostype(stype), nd.array(b, mx.cpu()).tostype(stype)
    )
    assert result.stype == stype
    assert_same(result, function(a, b))


def test_an_indptr_that_cannot_fit_is_refused_before_it_is_counted():
    wide = mx.nd.sparse.csr_matrix(([1.0], [5], [0, 1]), shape=(1, 2**44))
    with spare_budget(2**26), pytest.raises(mx.OutOfMemoryError, match="indptr"):
        wide.T.tostype("csr")


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_assigning_zero_needs_no_dense_array(stype):
    if stype == "csr":
        huge = mx.nd.sparse.csr_matrix(([1.0], [5], [0, 1]), shape=(1, 2**44))
    else:
        huge = mx.nd.sparse.row_sparse_array(([[1.0]], [5]), shape=(2**44, 1))
    huge[:] = 0
    assert (huge.stype, huge.indices.size, max(huge.shape)) == (stype, 0, 2**44)


@host_only
def test_skipping_zeros_never_depends_on_the_budget():
    rows = np.arange(200_000)
    c = mx.nd.sparse.csr_matrix((np.ones(len(rows)), (rows, rows % 2000)), (len(rows), 2000))
    finite, odd = mx.nd.ones((len(rows), 1)).copy(), mx.nd.ones((len(rows), 1)).copy()
    odd[0] = np.inf
    assert mx.nd.dot(c.T, odd)[:2, 0].tolist() == [np.inf, 100]
    with spare_budget(2**19):
        assert mx.nd.dot(c.T, finite)[:2, 0].tolist() == [100, 100]
        with pytest.raises(mx.OutOfMemoryError):
            mx.nd.dot(c.T, odd)
