import numpy as np
import pytest

import mxpool as mx
from mxpool import nd
from support import WIDTH, MiB, assert_same, assert_same_bits, run_python, spare_budget, threads

COUNT = 100_000
DRAWS = ["uniform(-1, 3, shape)", "normal(1, 2, shape)", "randint(-5, 1000, shape)"]


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_uniform_fills_its_range_evenly_short_of_the_end(dtype):
    values = nd.random.uniform(-1, 3, COUNT, dtype).asnumpy()
    assert values.dtype == dtype
    assert values.min() >= -1
    assert values.max() < 3
    counts, _ = np.histogram(values.astype(float), 10, (-1, 3))
    np.testing.assert_allclose(counts, COUNT / 10, rtol=0.04)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_normal_has_its_moments_and_no_correlation(dtype):
    first, second = (nd.random.normal(1, 2, COUNT, dtype).asnumpy() for _ in range(2))
    assert first.dtype == dtype
    unit = (first.astype(float) - 1) / 2
    moments = [np.mean(unit**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], rtol=0.02, atol=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.015
    assert abs(np.corrcoef(unit[1:], unit[:-1])[0, 1]) < 0.015


@pytest.mark.parametrize(("low", "dtype"), [(-3, None), (2**62 + 1, "int64"), (249, "uint8")])
def test_randint_gives_each_value_equally_often(low, dtype):
    values, counts = np.unique(
        nd.random.randint(low, low + 7, COUNT, dtype).asnumpy(), return_counts=True
    )
    assert_same(values, np.array(range(low, low + 7), dtype or "int32"))
    np.testing.assert_allclose(counts, COUNT / 7, rtol=0.04)


def test_shuffle_gives_every_order_of_whole_rows():
    data = nd.arange(6).reshape(3, 2)
    orders = {tuple(mx.random.shuffle(data).asnumpy().ravel()) for _ in range(60)}
    assert len(orders) == 6
    assert all(sorted(order) == list(range(6)) and order[1] == order[0] + 1 for order in orders)
    assert nd.random.shuffle(data, out=data) is data
    assert data.sum().asscalar() == 15


def test_arrays_of_parameters_give_a_sample_each():
    lows, highs = nd.array([0, 10]), nd.array([2, 20])
    assert nd.random.uniform(lows, highs).shape == (2,)
    means = nd.random.uniform(lows, highs, 10_000).asnumpy().mean(axis=1)
    np.testing.assert_allclose(means, [1, 15], rtol=0.03)
    spreads = nd.random.normal(lows, highs, 10_000).asnumpy().std(axis=1)
    np.testing.assert_allclose(spreads, [2, 20], rtol=0.03)


def test_shapes_contexts_and_out(ctx):
    assert [mx.random.uniform().shape, mx.random.randn(2, 3).shape] == [(1,), (2, 3)]
    assert nd.random.normal(shape=(0, 3)).asnumpy().shape == (0, 3)
    assert nd.random_uniform(0, 1, 2, mx.cpu(), "float64").dtype == np.float64
    assert nd.random_normal(shape=2).context == ctx
    for stype in ("default", "row_sparse"):
        out = nd.zeros((4, 2), dtype="float64", stype=stype)
        assert nd.random.uniform(1, 2, out=out) is out
        assert out.stype == stype
        assert out.asnumpy().min() >= 1


def test_a_seed_repeats_the_numbers_and_no_seed_does_not():
    first = nd.random.randn(5).asnumpy()
    mx.random.seed(1)
    assert (nd.random.randn(5).asnumpy() != first).all()
    mx.random.seed(0, mx.cpu())
    assert_same_bits(nd.random.randn(5), first)
    assert len({run_python("print(mx.random.randn(4).asnumpy())") for _ in range(2)}) == 2


@pytest.mark.parametrize("draw", DRAWS)
def test_the_bits_depend_on_neither_budget_nor_threads(draw):
    names = {**vars(nd.random), "shape": (40, 30_000)}
    whole = eval(draw, names).asnumpy()
    mx.random.seed(0)
    with spare_budget(4 * MiB), threads(1):
        lazy = eval(draw, names)
        assert_same_bits(lazy, whole)
        assert_same_bits(lazy[7:9, 5::11], whole[7:9, 5::11])


@pytest.mark.parametrize("draw", DRAWS)
def test_an_array_beyond_the_budget_stays_lazy(draw):
    with spare_budget(8 * MiB):
        wide = eval(draw, {**vars(nd.random), "shape": (1000, WIDTH)})
        assert_same_bits(wide[999, -9:], wide[-2:, -20:].asnumpy()[1, -9:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("seed(0.5)", "seed must be an integer"),
        ("uniform(2, 1)", "above high"),
        ("uniform('a')", "low must be a number"),
        ("uniform(dtype='int32')", "floats, not int32"),
        ("uniform(shape=(2, -1))", "-1"),
        ("uniform(shape=3, out=nd.ones(2))", "out has"),
        ("uniform(nd.ones(2), 3)", "all numbers or all arrays"),
        ("normal(nd.ones(2), nd.ones(3))", "shapes differ"),
        ("normal(0, -1)", "negative"),
        ("randint(3, 3)", "not below"),
        ("randint(0, 2**31 + 1)", "does not fit in int32"),
        ("randint(0, 2, dtype='float32')", "integers, not float32"),
        ("shuffle([1, 2])", "must be an NDArray"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        eval(call, {**vars(mx.random), "nd": nd})
