"""Operators on sparse arrays cost their stored values, and give the bits of their dense forms."""

import json

import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same, normal, run_mxnet

nd = mx.nd
HUGE = 2**40

REDUCTIONS = [
    *(
        f"nd.{name}(x, axis={axis})"
        for name in ["max", "min", "argmax", "argmin", "_internal._square_sum"]
        for axis in [0, 1, None]
    ),
    "x.T.sum(axis=0)",
    "x.T.mean(axis=1)",
    "x.T.max(axis=1)",
    "nd.L2Normalization(x)",
    "nd.L2Normalization(x).sum(axis=0)",
    "(x.T * 3).sum()",
    "(x.T + 1).sum(axis=0)",
    "(x.T / nd.zeros((1, 300), dtype=x.dtype)).max(axis=0)",
    "nd.slice_axis(x, axis=1, begin=7, end=1900).max(axis=0)",
    "nd.add_n(x, x * 2).min(axis=1)",
    "nd.maximum(x, -x).sum(axis=0)",
    "nd.minimum(x.T[:300], x.T[:300].T).max(axis=1)",
    "nd.concat(x, x * 2, dim=1).sum(axis=1)",
    "nd.concat(x.T, x.T, dim=0).argmax(axis=0)",
    "x.T[nd.arange(1500) * 7 % 1001].sum(axis=0)",
    "nd.take(x, nd.arange(1500) * 7 % 1001, axis=1).max(axis=1)",
    "nd.L2Normalization(x)[nd.arange(299, 0, -1)].min(axis=0)",
]
PRODUCTS = [
    "nd.dot(x.T.T, tall)",
    "nd.dot(x.T.T, tall)[[7, 2, 7], ::-3]",
    "nd.dot(x.T, tall[:300])",
    "nd.dot(tall.T, x.T)",
    "nd.dot(nd.L2Normalization(x), tall)",
    "nd.FullyConnected(nd.L2Normalization(x), tall.T, tall[0], num_hidden=19)",
]


def scattered(stype, dtype):
    """(300, 2003) values: a few rows, or a few elements with one full row and one empty one."""
    values = (normal(0, 300, 2003) * np.exp(3 * normal(1, 300, 2003))).astype(dtype) / 3
    if stype == "row_sparse":
        values[np.setdiff1d(np.arange(300), [0, 1, 77, 255, 256, 257, 299])] = 0
    else:
        values[2:] *= normal(2, 298, 2003) > 2.1
        values[0], values[1] = -np.abs(values[0]), 0
    return values + 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_results_are_those_of_the_dense_form(ctx, stype, dtype):
    values = scattered(stype, dtype)
    names = {"nd": nd, "tall": array(normal(3, 2003, 19).astype(dtype))}
    sparse, dense = array(values).tostype(stype), array(values)
    for case in REDUCTIONS + PRODUCTS:
        ours, expected = (eval(case, names | {"x": x}).asnumpy() for x in (sparse, dense))
        if ctx.device_type == "gpu":  # where dense sums go in pairs
            np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5, err_msg=case)
        else:
            np.testing.assert_array_equal(ours, expected, err_msg=case)


def test_integers_and_nan_reduce_as_in_numpy():
    values = scattered("csr", "float32")
    whole = values.astype("int32")
    assert_same(array(whole).tostype("csr").sum(axis=0), whole.sum(0, dtype="int32"))
    values[5, 9] = np.nan
    csr = array(values).tostype("csr")
    assert_same(csr.max(axis=1), values.max(1))
    assert_same(nd.argmin(csr, axis=0, dtype="int64"), values.argmin(0))


SMALL = np.float32([[1, 0, -2, 0], [0, 0, 0, 0], [0, 3, 4, -5]])
PLACES = np.int64([5, 2**20, 2**33 + 1, HUGE - 1])


def wide_csr():
    """SMALL, with its columns at PLACES."""
    rows, columns = np.nonzero(SMALL)
    return nd.sparse.csr_matrix((SMALL[rows, columns], (rows, PLACES[columns])), shape=(3, HUGE))


@pytest.mark.parametrize(
    ("code", "total"),
    [
        ("nd.maximum(c, c.T)", 2),
        ("nd.minimum(-c, -c.T)", -2),
        ("nd.concat(c, c, dim=1)", 2),
        ("c.T[ids]", 0.5),
        ("nd.take(c, ids, axis=1)", 0.5),
        ("nd.L2Normalization(c * 3)[ids]", 0.5),
        ("c * (c > 0.5)", 1),
    ],
)
def test_a_square_csr_array_too_large_to_walk(ctx, code, total):
    n = 2**12 if ctx.device_type == "gpu" else 2**19  # the emulator is slow
    rows = np.arange(n)
    c = nd.sparse.csr_matrix((np.ones(n, "float32"), (rows, (rows + 1) % n)), shape=(n, n))
    result = eval(code, {"nd": nd, "c": c, "ids": nd.arange(n // 2)})
    assert result.sum().asscalar() == pytest.approx(total * n)
    assert result.tostype("csr").data.size == abs(total) * n


def test_a_csr_array_too_wide_to_walk():
    c, x = wide_csr(), np.float32([[1, 2], [3, 4], [5, 6]])
    assert_same(c.max(axis=1), SMALL.max(1))
    assert_same(c.min(axis=0)[PLACES], SMALL.min(0))
    assert_same(c.sum(axis=0)[PLACES], SMALL.sum(0))
    assert_same(c.T.sum(axis=0), SMALL.sum(1))
    assert_same(c.max(axis=0).sum(), SMALL.max(0).sum(keepdims=True))
    assert nd.argmax(c, axis=1, dtype="int64").asnumpy().tolist() == [5, 0, PLACES[2]]
    assert nd.argmin(c, dtype="int64").asscalar() == 3 * HUGE - 1
    unit = SMALL / np.sqrt((SMALL**2).sum(1, keepdims=True) + 1e-10)
    np.testing.assert_allclose(nd.L2Normalization(c)[:, PLACES], unit, rtol=1e-6)
    np.testing.assert_allclose(nd.L2Normalization(c).tostype("csr").data, unit[unit != 0], 1e-6)
    assert_same((c * array(x[:, :1])).data, (SMALL * x[:, :1])[SMALL != 0])
    assert_same((c / c.sum(axis=0, keepdims=True)).data, (SMALL / SMALL.sum(0))[SMALL != 0])
    assert_same(nd.dot(c, c.T), SMALL @ SMALL.T)
    assert_same(nd.dot(c, c, transpose_b=True), SMALL @ SMALL.T)
    assert_same(nd.dot(array(x.T), c)[:, PLACES], x.T @ SMALL)
    gradient = nd.dot(c, array(x), transpose_a=True)
    assert_same(gradient.indices, PLACES)
    assert_same(gradient.data, SMALL.T @ x)
    assert_same(c.T.tostype("row_sparse").data, SMALL.T)


def test_a_row_sparse_array_too_tall_to_walk():
    rows, x = SMALL.T, np.float32([[1, 2], [3, 4], [5, 6]])
    r = nd.sparse.row_sparse_array((rows, PLACES), shape=(HUGE, 3))
    assert_same(r.sum(axis=0), rows.sum(0))
    assert_same(r.max(), np.float32([4]))
    assert_same(r.T.min(axis=1), rows.min(0))
    assert nd.argmax(r, axis=0, dtype="int64").asnumpy().tolist() == [5, 0, PLACES[2]]
    assert_same(nd.dot(r, r, transpose_a=True), rows.T @ rows)
    assert_same(nd.dot(r, array(x)).tostype("row_sparse").data, rows @ x)
    assert_same(nd.dot(wide_csr(), r), SMALL @ rows)
    assert_same((r * array(x[:, 0])).sum(axis=0), (rows * x[:, 0]).sum(0))
    unit = nd.L2Normalization(r).tostype("row_sparse")
    assert_same(unit.indices, PLACES)
    np.testing.assert_allclose(unit.data, rows / np.linalg.norm(rows, axis=1)[:, None], 1e-6)


def test_products_of_a_graph_with_a_trillion_places():
    n = 10**6
    nodes = np.arange(0, n, 1000)
    weights = np.arange(1, 1001, dtype="float32")
    step = nd.sparse.csr_matrix((weights, (nodes, (nodes + 1000) % n)), shape=(n, n))
    assert_same(nd.dot(step.T, nd.ones((n, 1)))[nodes, 0], np.roll(weights, 1))
    twice = nd.dot(step, step, forward_stype="csr")
    assert_same(twice.indices, (nodes + 2000) % n)
    assert_same(twice.data, weights * np.roll(weights, -1))
    assert_same(nd.dot(step, step.T).max(axis=1)[nodes], weights**2)
    assert_same(step.T.tostype("csr").data, np.roll(weights, 1))


def test_csr_times_csr_has_the_same_bits_stored_or_read():
    left = scattered("csr", "float32")
    a, b = array(left).tostype("csr"), array(left.T[:, ::-1]).tostype("csr")
    expected = nd.dot(a, array(left.T[:, ::-1])).asnumpy()
    assert_same(nd.dot(a, b), expected)
    assert_same(nd.dot(a, b)[[9, 0], 40:90], expected[[9, 0], 40:90])
    assert_same(nd.dot(a, b, forward_stype="csr").tostype("default"), expected)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_storage_type_does_not_depend_on_free_memory(ctx, stype):
    sparse = nd.ones((500, 500)).tostype(stype)
    mx.storage.set_budget(ctx, mx.storage.stats(ctx).in_use + 2**23)
    ballast = []
    with pytest.raises(mx.OutOfMemoryError):
        ballast.extend(sparse * 2 for _ in range(100))
    assert {result.stype for result in ballast} == {stype}


# For a csr x and a row_sparse one. docs/from-mxnet.md lists where the two libraries differ.
STORAGE_CASES = """x.T; nd.dot(x, d); nd.dot(x, x); nd.dot(x, d, transpose_a=True); x.max(axis=1);
x.sum(axis=1); nd.L2Normalization(x); nd.norm(x); x * d[:1]; x / d[:, :1]; d[:1] * x; x * d; x + d;
x + x; x * x; x * 2; x + 1; x > 0; nd.tanh(x); nd.clip(x, -1, 1); nd.concat(x, x, dim=0);
nd.concat(x, x, dim=1); nd.slice(x, (0,), (2,)); nd.take(x, nd.zeros(2)); nd.identity(x)"""
STORAGE_TYPES = f"""
nd = mx.nd
d = nd.ones((4, 4))
types = dict()
for x in d.tostype("csr"), d.tostype("row_sparse"):
    for case in {STORAGE_CASES!r}.split(";"):
        types[x.stype + case] = eval(case.strip()).stype
"""


def test_storage_types_are_those_of_mxnet():
    names = {"mx": mx}
    exec(STORAGE_TYPES, names)
    theirs = run_mxnet(STORAGE_TYPES + "import json; print(json.dumps(types))")
    assert names["types"] == json.loads(theirs)
