"""Each path of the reductions' kernels: short and long rows, and few and many columns."""

import numpy as np
import pytest

from support import array, assert_same, host_only

SHAPES = [(37, 3, 1), (9, 13, 1), (11, 64, 1), (3, 1283, 1), (1, 9000, 1)]
SHAPES += [(2, 700, 3), (3, 300, 20), (1, 5, 1100), (1, 2100, 6)]


def with_axis(values):
    return (values[..., 0] if values.shape[2] == 1 else values), 1


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.usefixtures("each_vector_target")
def test_ties_infinities_and_nan(dtype, shape):
    rng = np.random.default_rng(0)
    values = rng.integers(-40, 40, shape).astype(dtype)
    if dtype != "int64":
        values.flat[rng.integers(values.size, size=4)] = [np.nan, np.nan, np.inf, -np.inf]
    values, axis = with_axis(values)
    x = array(values)
    with np.errstate(invalid="ignore"):
        for name in ["sum", "max", "min"]:
            assert_same(getattr(x, name)(axis), getattr(values, name)(axis))
    for name in ["argmax", "argmin"]:
        assert_same(getattr(x, name)(axis, dtype="int64"), getattr(values, name)(axis))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_line_of_the_lowest_value(shape):
    for lowest in [np.float32(-np.inf), np.int64(-(2**63))]:
        values, axis = with_axis(np.full(shape, lowest))
        assert_same(array(values).argmax(axis, dtype="int64"), values.argmax(axis))
        assert_same(array(values).max(axis), values.max(axis))


def in_order(terms):
    return np.add.accumulate(terms, axis=0)[-1]


@host_only
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.usefixtures("each_vector_target")
def test_sums_keep_their_order(shape):
    """Sparse arrays add in this order too."""
    values = np.random.default_rng(0).standard_normal(shape)

    def of_block(block):
        chained = len(block) // 8 * 8 if shape[2] == 1 else 0
        if chained == 0:
            return in_order(block)
        chains = in_order(block[:chained].reshape(-1, 8, *block.shape[1:]))
        return in_order(np.concatenate([chains, block[chained:]]))

    values, axis = with_axis(values)
    blocks = np.split(np.moveaxis(values, axis, 0), range(256, shape[1], 256))
    assert_same(array(values).sum(axis), in_order([of_block(block) for block in blocks]))


@pytest.mark.parametrize("axes", [None, (0, 2), (1, 2)], ids=str)
@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 6, 700), (2, 300, 18)], ids=str)
def test_sums_over_several_axes_round_once(shape, axes):
    values = np.random.default_rng(0).integers(1, 9, shape).astype("float32")
    values[:, :, 0] = 2**30 * (-1.0) ** np.add.outer(np.arange(2), np.arange(shape[1]))
    exact = values.astype("float64")
    assert_same(array(values).sum(axes).reshape(-1), np.float32(exact.sum(axes)).reshape(-1))
    assert_same(array(values).mean(axes).reshape(-1), np.float32(exact.mean(axes)).reshape(-1))


@pytest.mark.parametrize("shape", [(4, 5), (1, 5), (5, 1)], ids=str)
def test_a_mean_of_huge_values_does_not_overflow(shape):
    assert array(np.full(shape, 3e38, "float32")).mean().asscalar() == np.float32(3e38)
