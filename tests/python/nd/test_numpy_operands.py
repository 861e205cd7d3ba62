"""NumPy arrays as the operands of nd functions."""

import numpy as np
import pytest

from mxpool import nd
from support import array, assert_same

VALUES = np.float32([[3, -1, 2], [0, 5, 4]])
NAMES = {"nd": nd, "np": np, "n": VALUES, "wide": np.float64(VALUES), "ids": np.int16([1, 0])}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("nd.dot(a, wide.T)", "n @ n.T"),
        ("nd.dot(wide.T, a)", "n.T @ n"),
        ("nd.dot(wide, n.T)", "wide @ n.T"),
        ("nd.FullyConnected(wide, a.astype('float16'), ids, 2)", "n @ n.T + ids"),
        ("nd.square(wide)", "wide**2"),
        ("nd.square(ids)", "np.float32(ids)"),
        ("nd.maximum(wide, 0)", "np.maximum(wide, 0)"),
        ("nd.subtract(1, n)", "1 - n"),
        ("nd.add(a.astype('int32'), wide)", "2 * wide"),
        ("nd.add(a.astype('int32'), n / 2)", "1.5 * n"),
        ("nd.add(a.astype('int32'), np.int64(n))", "np.int32(2 * n)"),
        ("nd.add(abs(a).astype('uint8'), np.int64([-1]))", "np.int64(abs(n) - 1)"),
        ("nd.add(a.astype('int8'), np.uint8([200]))", "np.int32(n + 200)"),
        ("nd.where(n > 0, a, -wide)", "abs(n)"),
        ("nd.where(a.astype('int32') > 0, wide, -n)", "abs(wide)"),
        ("nd.concat(wide, a, n, dim=0)", "np.vstack([n, n, n])"),
        ("nd.take(a, ids)", "n[ids]"),
        ("nd.take(wide, nd.array(ids))", "wide[ids]"),
        ("a.astype('int8').pick(np.array([300, 0]), mode='clip')", "np.int8([2, 0])"),
        ("nd.Embedding(ids, a, 2, 3)", "n[ids]"),
        ("nd.topk(wide, ret_typ='value')", "wide.max(1, keepdims=True)"),
        ("nd.rank(n, [2, 0])", "np.int64([1, 2])"),
        ("a.astype('int8').reshape_like(n.T / 2)", "np.int8(n).reshape(3, 2)"),
        ("nd.reshape(n, -1)", "n.ravel()"),
        ("nd.cast(np.int64([2**40 + 1]), 'float64')", "np.float64([2**40 + 1])"),
        ("nd.cast_storage(n, 'csr')", "n"),
        ("nd.sparse.retain(a.tostype('row_sparse'), ids[:1])", "n * np.float32([[0], [1]])"),
        ("nd.random.shuffle(n[:1])", "n[:1]"),
    ],
)
def test_values_and_dtypes(code, expected, ctx):
    result = eval(code, NAMES | {"a": array(VALUES)})
    assert result.context == ctx
    assert_same(result, eval(expected, dict(NAMES)))


def test_large_ids_stay_exact():
    table = nd.sparse.row_sparse_array((VALUES[:1], [2**24 + 1]), shape=(2**25, 3))
    for dtype in ("int64", "uint32", "float64"):
        assert_same(nd.Embedding(np.array([2**24 + 1], dtype), table, 2**25, 3), VALUES[:1])


def test_a_later_write_does_not_reach_the_result():
    weights = VALUES.copy()
    product = nd.dot(array(VALUES), weights, transpose_b=True)
    weights[:] = 0
    assert_same(product, VALUES @ VALUES.T)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("nd.exp(np.array(['x']))", "real numbers"),
        ("nd.dot(n, [1, 2, 3])", "dot: rhs must be an NDArray or a NumPy array, not list"),
        ("nd.concat([a, a])", "one by one"),
        ("nd.exp(a, out=n)", "out must be an NDArray"),
        ("nd.sgd_update(n, a, 0.1)", "weight must be an NDArray"),
    ],
)
def test_errors(code, words):
    with pytest.raises(TypeError, match=words):
        eval(code, NAMES | {"a": array(VALUES)})
