"""A chain of elementwise steps is one launch, with the reduction after it, and one pass."""

import pytest
from test_gpu_traffic import assert_moves, stored

import mxpool as mx
from support import emulator_counts, emulator_only

pytestmark = emulator_only
nd = mx.nd
ROWS, COLUMNS = 96, 512


def gaussian(a, b, row):
    return nd.exp(-((a - b * row) ** 2) / 64) * a


def in_bfloat16(a, b, row):
    return nd.relu(a * b + row)


@pytest.mark.parametrize(
    ("chain", "dtype", "size"),
    [(gaussian, "float32", 4), (in_bfloat16, "bfloat16", 2), (gaussian, "float64", 8)],
)
@pytest.mark.parametrize(
    ("ending", "launches", "writes"),
    [
        pytest.param(lambda x: x, 1, 1, id="values"),
        pytest.param(lambda x: x.argmax(1, dtype="int64"), 1, 0, id="rows"),
        pytest.param(lambda x: x.argmin(0, dtype="int64"), 1, 0, id="columns"),
    ],
)
def test_launches_waits_and_bytes(chain, dtype, size, ending, launches, writes):
    shapes = [(ROWS, COLUMNS), (ROWS, COLUMNS), (COLUMNS,)]
    operands = [stored(*shape).astype(dtype).materialize() for shape in shapes]
    with emulator_counts("launches", "host_waits") as counts:
        ending(chain(*operands)).materialize()
    assert counts == {"launches": launches, "host_waits": 0}
    # The emulator has no caches, so it counts the row each time that it is read.
    assert_moves((3 + writes) * size * ROWS * COLUMNS, lambda: ending(chain(*operands)), 1.05)


@pytest.mark.parametrize(
    ("shape", "axis", "launches"),
    [
        ((200, 24), 1, 1),
        ((3, 8192), 1, 1),
        ((2048, 40), 0, 1),
        ((3, 9000), 1, 2),  # the second folds two partial sums for each row
        ((2100, 40), 0, 2),
        ((40, 1000), (0, 1), 3),  # the others add the rows' sums as doubles, and round
    ],
)
def test_the_sum_of_a_chain(shape, axis, launches):
    a, b = stored(*shape), stored(*shape)
    with emulator_counts("launches", "host_waits") as counts:
        ((a - b) ** 2).sum(axis, keepdims=True).materialize()
    assert counts == {"launches": launches, "host_waits": 0}
    assert_moves(2 * 4 * a.size, lambda: ((a - b) ** 2).sum(axis, keepdims=True), 1.05)


def test_a_long_chain_is_cut():
    x = stored(ROWS, COLUMNS)
    with emulator_counts("launches") as counts:
        for _ in range(10):
            x = x * 0.5 + 1
        x.materialize()
    assert counts["launches"] == 2
