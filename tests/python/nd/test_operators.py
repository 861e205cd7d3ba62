"""Arithmetic, reductions and products against float64 NumPy."""

import numpy as np
import pytest

import mxpool as mx
from support import (
    EMULATED,
    ON_GPU,
    WIDTH,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    huge_lookup,
    normal,
    spare_budget,
    threads,
)

nd = mx.nd
SPECIAL = np.float32(
    [0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 1e-30, 88, 89, -87, -104, 200, -200, 3e38, -3e38, 20]
)
FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softrelu": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_over_their_whole_range(name):
    values = np.concatenate(
        [SPECIAL, normal(0, 1001), 30 * normal(1, 1000), np.exp(20 * normal(2, 50))]
    )
    result = (
        nd.Activation(array(values), name)
        if name == "softrelu"
        else getattr(nd, name)(array(values))
    )
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](values.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-6, atol=1e-37)


def test_integers_wrap_and_never_trap():
    lowest = -(2**63)
    a, b = array([7, -7, lowest, 2**62 + 1, 5]), array([2, 2, -1, 4, 0])
    assert_same(a / b, np.float64([3.5, -3.5, 2.0**63, 2.0**60, np.inf]))
    assert_same(a // b, np.int64([3, -4, lowest, 2**60, 0]))
    (in_a_graph,) = (mx.sym.var("a") / mx.sym.var("b")).eval(a.context, a=a, b=b)
    assert_same(in_a_graph, np.int64([3, -3, lowest, 2**60, 0]))
    assert_same(a % b, np.int64([1, 1, 0, 1, 0]))
    assert_same(a * b, np.int64([14, -14, lowest, 4, 0]))
    assert_same(a**b, np.int64([49, 49, 0, 1, 1]))
    assert_same(b + (2**60 + 1), np.int64([2, 2, -1, 4, 0]) + 2**60 + 1)


def test_numpy_operands_and_functions_give_mxpool_arrays():
    values = normal(0, 2, 3)
    a = array(values)
    assert isinstance(np.float32(2) * a, nd.NDArray)
    for result in (values + a, a + values):
        assert isinstance(result, nd.NDArray)
        assert_same(result, 2 * values)
    mean, position = np.mean(a), np.argmax(a)
    assert type(mean) is type(position) is nd.NDArray
    assert mean.item() == pytest.approx(np.mean(values), rel=1e-6)
    assert (position.dtype, position.item()) == (np.int64, np.argmax(values))
    assert np.shape(huge_lookup()) == (1000, WIDTH)


def test_an_operand_in_borrowed_memory_is_read_at_the_call(ctx):
    source = np.ones((300, 300), np.float32)
    earlier_view = source[:]
    result = nd.from_numpy(source) * nd.ones((300, 1), ctx)
    earlier_view[:] = 5
    assert_same(result, np.ones((300, 300), np.float32))


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax", "argmin"])
def test_reductions(name):
    values = normal(0, 3, 600, 37)
    values[1, 300, 5] = np.nan
    values[2, :, 7] = 1
    for axis in range(3):
        expected = getattr(np, name)(values.astype(np.float64), axis)
        np.testing.assert_allclose(
            getattr(nd, name)(array(values), axis), expected, rtol=1e-6, atol=1e-6
        )
    rows = values.reshape(3, -1)
    np.testing.assert_allclose(
        getattr(nd, name)(array(rows), 1), getattr(np, name)(rows.astype(np.float64), 1), rtol=1e-6
    )


def test_a_long_sum_stays_accurate():
    assert nd.full((WIDTH,), 0.1).sum().asscalar() == np.float32(WIDTH * float(np.float32(0.1)))


def test_empty_operands():
    nothing = nd.zeros((0, 3))
    assert_same(nothing.sum(0), np.zeros(3, np.float32))
    assert_same(nd.dot(nothing, nothing, True), np.zeros((3, 3), np.float32))
    assert nd.concat(nothing, nothing, dim=0).softmax().topk(k=2).shape == (0, 2)


def test_argmax_refuses_to_round():
    values = nd.zeros(1).broadcast_to(2**24 + 2)
    with pytest.raises(ValueError, match='dtype="int64"'):
        values.argmax(0)


@pytest.mark.parametrize("pool", ["sum", "mean"])
def test_a_bag_never_holds_its_rows(ctx, pool):
    count = 5000 if EMULATED else 50_000
    table, ids = normal(0, 100, 256), np.random.default_rng(1).integers(100, size=(4, count))
    bag = nd.Embedding(array(ids), array(table), 100, 256)
    with spare_budget(4 * MiB):
        pooled = getattr(bag, pool)(axis=1).asnumpy()
    counts = np.stack([np.bincount(row, minlength=100) for row in ids])
    np.testing.assert_allclose(
        pooled, counts @ table / (count if pool == "mean" else 1), rtol=1e-6, atol=1e-9
    )


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (7, 3, 17), (15, 64, 200), (9, 257, 70), (130, 1100, 9)],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products(rows, depth, columns, dtype):
    left, right, bias = (
        normal(i, *shape).astype(dtype)
        for i, shape in enumerate([(rows, depth), (columns, depth), (columns,)])
    )
    exact = left.astype(np.float64) @ right.T
    tolerance = {"rtol": 0, "atol": 20 * depth**0.5 * np.finfo(dtype).eps * 2}
    product = nd.dot(array(left), array(right), transpose_b=True).asnumpy()
    np.testing.assert_allclose(product, exact, **tolerance)
    assert_same_bits(nd.dot(array(left.T), array(right.T), transpose_a=True), product)
    layer = nd.FullyConnected(array(left), array(right), array(bias), columns)
    np.testing.assert_allclose(layer, exact + bias, **tolerance)


def test_float16_weights_are_accumulated_in_float32():
    data, weight = np.ones((2, 5000), np.float32), np.ones((3, 5000), np.float16)
    for given in (data, data.astype(np.float16)):
        result = nd.FullyConnected(array(given), array(weight), no_bias=True, num_hidden=3)
        assert_same(result, np.full((2, 3), 5000, given.dtype))


def test_absent_rows_of_a_weight_and_a_bias_are_zeros():
    weight, bias, data = normal(0, 900, 8), normal(1, 900, 1), normal(2, 10, 8)
    weight[::2], bias[::3] = 0, 0
    sparse = (array(each).tostype("row_sparse") for each in (weight, bias))
    assert_same_bits(
        nd.FullyConnected(array(data), *sparse, 900),
        nd.FullyConnected(*map(array, (data, weight, bias)), 900),
    )


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("depth", [24, 300])
def test_bits_depend_on_neither_slice_nor_budget_nor_threads(depth):
    width = 1500 if EMULATED else 9001
    scores = nd.FullyConnected(
        array(normal(0, 41, depth) / 4),
        array(normal(1, width, depth)),
        array(normal(2, width)),
        width,
    )
    for result in (
        scores,
        scores.softmax(),
        scores.tanh() * scores.mean(1, keepdims=True),
        scores.sum(0, keepdims=True) + scores,
    ):
        whole = result.asnumpy()
        for key in [
            np.s_[7:8],
            np.s_[3:20, 63:1100],
            np.s_[::-5, 1::7],
            np.s_[[4, 4, 40], :],
            np.s_[:, [9, 0, 1400]],
        ]:
            with threads(3), spare_budget(2 * MiB if ON_GPU else MiB // 2):
                assert_same_bits(result[key], whole[key])
        with threads(1):
            assert_same_bits(result, whole)


@pytest.mark.usefixtures("each_vector_target")
def test_softmax_at_the_extremes():
    rows = np.zeros((6, 700), np.float32)
    rows[0, 1:], rows[1], rows[2, 600], rows[3], rows[4, 5], rows[5, :512] = (
        -np.inf,
        -1e37,
        np.nan,
        -np.inf,
        1e30,
        -np.inf,
    )
    with np.errstate(all="ignore"):
        shifted = np.exp(rows - rows.max(1, keepdims=True), dtype=np.float64)
    np.testing.assert_allclose(
        array(rows).softmax(), shifted / shifted.sum(1, keepdims=True), rtol=1e-6
    )


def test_a_wide_result_is_stored_in_blocks_of_columns():
    width = 70_001 if EMULATED else 300_001
    left, right = array(normal(0, 16, 4)), array(normal(1, width, 4))
    scores = nd.dot(left, right.T)
    assert_same_bits((scores * 2).materialize(), scores.asnumpy() * 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_square_by_power_is_exact_on_every_device(dtype):
    values = np.random.default_rng(0).standard_normal(1000).astype(dtype)
    assert_same(array(values) ** 2, values * values)
    assert_same(array(values) ** 1, values)


@pytest.mark.parametrize("shape", [(16, 16), (33, 17), (3, 37, 50), (2, 3, 64, 19)], ids=str)
def test_a_transpose_in_blocks_keeps_its_edges(shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    swapped = nd.swapaxes(array(values), len(shape) - 2, len(shape) - 1)
    assert_same_bits(swapped, np.swapaxes(values, -1, -2).copy())


def test_exp_is_within_two_ulps_down_to_the_subnormals():
    values = np.linspace(-110, 88.7, 100_001, dtype=np.float32)
    exact = np.exp(values.astype(np.float64))
    errors = abs(nd.exp(array(values)).asnumpy() - exact) / np.spacing(exact.astype(np.float32))
    assert errors.max() < 2
