"""Products of float16 and bfloat16, which have instructions of their own on some processors."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import nd
from support import MiB, array, assert_same, host_only, normal, spare_budget

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def whole(seed, dtype, *shape):
    """Small integers, whose sums are exact in any order."""
    values = np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")
    return values, array(values).astype(dtype).materialize()


def floats(values):
    return values.astype("float32").asnumpy()


SHAPES = [(1, 1, 1), (1, 70, 33), (150, 1, 40), (7, 17, 257), (130, 136, 72), (3, 5, 8301)]


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(("rows", "columns", "depth"), SHAPES)
def test_exact_sums_are_rounded_once(rows, columns, depth, by_columns, dtype, each_vector_target):
    (a, left), (b, right) = whole(0, dtype, rows, depth), whole(1, dtype, columns, depth)
    if by_columns:
        c, bias = whole(2, dtype, columns)
        found, wanted = nd.FullyConnected(left, right, bias, columns), a @ b.T + c
    else:
        found, wanted = nd.dot(left, right.T.materialize()), a @ b.T
    assert found.dtype == left.dtype
    assert_same(floats(found), floats(array(wanted).astype(dtype)))


def test_a_batch_and_its_gradients(dtype, each_vector_target):
    (a, left), (b, right) = whole(0, dtype, 3, 9, 21), whole(1, dtype, 3, 21, 18)
    g, sent = whole(2, dtype, 3, 9, 18)
    left.attach_grad()
    right.attach_grad()
    with mx.autograd.record():
        product = left @ right
    product.backward(sent)
    assert_same(floats(product), a @ b)
    assert_same(floats(left.grad), g @ b.swapaxes(1, 2))
    assert_same(floats(right.grad), a.swapaxes(1, 2) @ g)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(70, 140, 301), (9, 1000, 16)])
def test_a_slice_has_the_bits_of_the_whole(rows, columns, depth, dtype, each_vector_target):
    left, right = (array(normal(n, n, depth)).astype(dtype).materialize() for n in (rows, columns))
    nodes = mx._core.nodes
    operands = nodes.of_array(left._handle), nodes.of_array(right.T._handle)

    product = nodes.product(*operands, [])

    def sums(*ranges):  # in float32, where a change of order would show
        part = nodes.slice(product, ranges)
        out = nd.empty(part.shape)
        nodes.write(part, out._handle)
        return out.asnumpy()

    everything = sums((0, 1, rows), (0, 1, columns))
    np.testing.assert_allclose(everything, floats(left) @ floats(right).T, atol=depth * 1e-4)
    assert_same(sums((3, 1, 1), (0, 1, columns)), everything[3:4])
    assert_same(sums((0, 1, rows), (5, 1, 1)), everything[:, 5:6])
    assert_same(sums((1, 3, 3), (100, -9, 12)), everything[1:8:3, 100::-9])


def test_infinity_and_nan_stay_in_their_own_lines(dtype, each_vector_target):
    (a, _), (b, _) = whole(0, dtype, 20, 35), whole(1, dtype, 20, 35)
    a[4, 0], b[7, 34], b[9, 0] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        wanted = (a[:, None] * b).sum(2)
    assert_same(floats(nd.dot(array(a).astype(dtype), array(b).astype(dtype).T)), wanted)


@host_only
def test_neither_operand_is_copied(dtype):
    (a, left), (b, right) = whole(0, dtype, 2000, 256), whole(1, dtype, 8, 256)
    with spare_budget(MiB):
        mx.storage.reset_peak()
        before = mx.storage.stats().in_use
        found = nd.dot(left, right.T).materialize()
        assert mx.storage.stats().peak_in_use - before < 8 * found.size
    assert_same(floats(found), a @ b.T)
