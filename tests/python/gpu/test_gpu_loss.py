"""The launches, host waits and bytes of the wide loss and of 16-bit products."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import _core, nd
from support import WIDTH, array, emulator_counts, emulator_only, emulator_settings, normal

pytestmark = emulator_only
SIZES = {"float32": 4, "float16": 2, "bfloat16": 2}


def costs(work):
    with (
        emulator_counts("sectors", "matrix_instructions") as done,
        emulator_settings(counts_sectors=1),
        emulator_counts("launches", "host_waits") as queued,
    ):
        result = work()
    return result, *queued.values(), 32 * done["sectors"], done["matrix_instructions"]


def stored(dtype, *shape):
    return array(normal(sum(shape), *shape) / 4).astype(dtype).materialize()


def sweeps(dtype, rows, classes, depth):
    """The costs of the first sweep with all that it needs, and of the second in the same way."""
    x, w = stored(dtype, rows, depth), stored(dtype, classes, depth)
    labels, sent = array(np.arange(rows)), nd.ones((rows, 1), dtype="float64").materialize()
    out = nd.zeros((classes, depth), dtype=dtype).materialize()
    nd.take(w, labels, mode="raise")  # checks the labels once and for all
    arguments = x._handle, w._handle, None, labels._handle, 0, None, True, None
    loss, *first = costs(lambda: _core.WideLoss(*arguments))
    return first, costs(lambda: loss.write_of_layer(sent._handle, out._handle, None))[1:]


@pytest.mark.parametrize("dtype", SIZES)
def test_a_fused_sweep_is_one_launch_that_moves_no_score(dtype):
    rows, depth, few, more = 32, 64, 1152, 2048
    small, large = sweeps(dtype, rows, few, depth), sweeps(dtype, rows, few + more, depth)
    launches, waits, moved, tiles = np.subtract(large, small).T
    assert list(launches) == [0, 0]
    assert (list(waits), large[0][1], large[1][1]) == ([0, 0], 0, 1)  # until `out` is written
    weight = more * depth * SIZES[dtype]
    assert weight <= moved[0] <= 1.25 * weight
    # Each 128 classes also read the rows, and the gradient is as large as the weight.
    needed = weight * (2 + rows / 128)
    assert needed <= moved[1] <= (1.6 if dtype == "float32" else 1.25) * needed
    products = 0 if dtype == "float32" else 2 * rows * more * depth // (16 * 8 * 16)
    assert list(tiles) == [products, products]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_deep_sweep_is_two_products_on_tensor_cores(dtype):
    rows, depth, few, more = 64, 320, 1152, 256
    small, large = sweeps(dtype, rows, few, depth), sweeps(dtype, rows, few + more, depth)
    launches, waits, moved, tiles = np.subtract(large, small).T
    assert (list(launches), list(waits)) == ([0, 0], [0, 0])
    assert list(tiles) == [2 * rows * more * depth // (16 * 8 * 16)] * 2
    # Each product reads its operands once for each 128 lines of the other. A score is written, read
    # twice at most, and written as a factor.
    weight, data, scores = 2 * more * depth, 2 * rows * depth * more // 128, rows * more
    gradient = 4 * more * depth * (4.5 if dtype == "float16" else 2.5)
    assert moved[0] <= 1.25 * (2 * weight + data + (14 + 2 * 3) * scores)
    assert moved[1] <= 1.25 * (weight + 2 * data + (10 + 2 * 3 + 20) * scores + gradient)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("transposed", [True, False])
def test_a_narrow_product_is_one_launch_and_its_rounding(dtype, transposed):
    left, right = stored(dtype, 128, 256), stored(dtype, *(512, 256)[:: 1 if transposed else -1])
    product = nd.dot(left, right, transpose_b=transposed)
    _, launches, waits, moved, tiles = costs(product.materialize)
    assert (launches, waits, tiles) == (2, 0, 128 * 512 * 256 // (16 * 8 * 16))
    needed = 2 * 2 * right.size + (4 + 4 + 2) * product.size
    assert needed <= moved <= 1.25 * needed


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_step_over_three_million_classes_takes_few_launches(dtype):
    """The kernels are counted and not run, and their launches do not depend on any value."""
    with emulator_settings(runs_kernels=0, marks_blocks=0, checks_reads=0):
        x, w = (nd.ones((rows, 64), dtype=dtype).materialize() for rows in (1000, WIDTH))
        update = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.1))
        x.attach_grad()
        w.attach_grad()
        with emulator_counts("launches", "host_waits") as counts:
            with mx.autograd.record():
                losses = nd.linear_cross_entropy(x, w, nd.array(np.arange(1000), mx.cpu()))
            losses.backward()
            update([0, 1], [x.grad, w.grad], [x, w])
        del x, w, losses, update
        mx.gpu(0).empty_cache()
    assert counts["launches"] < 100
    assert counts["host_waits"] <= 2
