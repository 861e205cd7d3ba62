"""A chain of elementwise steps, and a reduction after it, have the bits of the steps one by one."""

import numpy as np
import pytest

import mxpool as mx
from support import DTYPES, EMULATED, MiB, array, assert_same, host_only, normal, spare_budget

nd = mx.nd
SHAPE = (3, 5, 1100)  # over the size that is computed at the call, in any dtype


def stored(x):
    return x.materialize()


def lazily(x):
    return x


def values_of(x):
    """With the signs of zeros. A NaN's sign depends on the order of a kernel's operands."""
    values = x.astype("float32").asnumpy() if x.dtype == "bfloat16" else x.asnumpy()
    return np.where(values != values, values.dtype.type(7), values).tobytes()


def random_chain(seed):
    """Steps take earlier ones too, and the longest chains need several formulas."""
    rng = np.random.default_rng(seed)
    dtypes = [["float32"], ["float32", "float16", "bfloat16"], [*DTYPES, "bfloat16"]][seed % 3]
    shapes = [SHAPE] + [tuple(np.where(rng.random(3) < 0.5, SHAPE, 1)) for _ in range(11)]
    leaves = [
        array(3 * normal(seed + i, *shape)).astype(rng.choice(dtypes)).materialize()
        for i, shape in enumerate(shapes)
    ]
    kinds = [
        lambda x, y: x + y,
        lambda x, y: y - x,
        lambda x, y: x * y,
        lambda x, y: nd.maximum(x, y),
        lambda x, y: x > y,
        lambda x, y: x**2,
        lambda x, y: 3 - x,
        lambda x, y: x / 3,
        lambda x, y: nd.tanh(x),
        lambda x, y: x.astype(y.dtype),
    ]

    def program(step):
        rng = np.random.default_rng(seed)
        steps = [leaves[0]]
        for _ in range(rng.integers(2, 25)):
            others = steps if rng.random() < 0.4 else leaves
            kind, other = kinds[rng.integers(len(kinds))], others[rng.integers(len(others))]
            steps.append(step(kind(steps[-1], other)))
        return steps[-1]

    return program


@pytest.mark.parametrize("seed", range(6 if EMULATED else 60))
def test_random_chains(seed):
    program = random_chain(seed)
    expected, rows = program(stored), array([2, 0, 2])
    reads = [
        lambda x: x[::-1, 1:4, 7:1000:3],
        lambda x: x.take(rows),
        lambda x: x.sum(axis=seed % 3),
        lambda x: x.max(axis=(seed + 1) % 3),
        lambda x: x.argmin(axis=(seed + 2) % 3),
        lambda x: x,
    ]
    for read in reads:
        assert values_of(read(program(lazily))) == values_of(read(expected))


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_a_chain_rounds_after_each_step(dtype):
    x = 20 * normal(0, *SHAPE)
    chain = (array(x) * 1.5).astype(dtype).astype("float32") / 3
    assert_same(
        chain,
        (x * np.float32(1.5)).astype("i4" if dtype == "int8" else dtype).astype(dtype).astype("f4")
        / np.float32(3),
    )


@pytest.mark.parametrize("width", [1, 3, 16, 40, 1500])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.usefixtures("each_vector_target")
def test_broadcasts_of_any_width(dtype, width):
    rng, shape = np.random.default_rng(0), (2, 9000 // width + 1, width)
    x, column, row, plane = (
        rng.integers(0, 9, each).astype(dtype)
        for each in (shape, (*shape[:2], 1), (width,), (2, 1, width))
    )
    assert_same((array(x) + array(column)) * array(row) + array(plane), (x + column) * row + plane)


def test_broadcasts_of_the_highest_rank():
    shapes = [[1 + (axis + i) % 2 for axis in range(16)] for i in range(4)]
    parts = [normal(i, *shape) for i, shape in enumerate(shapes)]
    a, b, c, d = map(array, parts)
    assert_same((a + b) * c - d, (parts[0] + parts[1]) * parts[2] - parts[3])


def arithmetic_of(x):
    before = mx._core.arithmetic_done()
    x.asnumpy()
    return mx._core.arithmetic_done() - before


def test_a_step_with_several_readers_is_computed_once():
    x = array(normal(0, 40, 300))
    exps = nd.exp(x * 2)
    sums = exps.broadcast_to((2, 40, 300)).sum(axis=2, keepdims=True)
    assert arithmetic_of(exps * nd.tanh(exps)) == 4 * x.size
    assert arithmetic_of(nd.concat(exps + 1, exps + 2, dim=1)) <= 6 * x.size
    assert arithmetic_of(exps / sums) <= 2 * x.size + 2 * x.size


def test_a_step_under_a_broadcast_is_not_repeated():
    x, row = array(normal(0, 20, 5000)), array(normal(1, 5000))
    assert arithmetic_of(x + nd.exp(row * 2)) == x.size + 2 * row.size


def test_a_new_reader_does_not_disturb_a_read_under_way():
    x = normal(0, 300, 5000)
    inner = array(x) * 2
    with spare_budget(16 * MiB):
        readers, chunks = [], []
        for _, block in (inner + 1).iter_chunks():
            readers.append(inner - 1)
            chunks.append(block.ravel().copy())
    assert_same(np.concatenate(chunks), (x * 2 + 1).ravel())


@host_only
def test_a_chain_of_stored_arrays_takes_no_scratch():
    x, row = array(normal(0, 500, 1000)), array(normal(1, 1000)).astype("float16").materialize()
    chain, before = nd.exp(-((x - row) ** 2) / 64), mx.storage.stats().in_use
    mx.storage.reset_peak()
    chain.asnumpy()
    assert mx.storage.stats().peak_in_use == before


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_chain_updates_its_operand_in_place(dtype):
    x, g = (normal(seed, 70, 300).astype(dtype) for seed in range(2))
    target, copies = array(x), mx.storage.stats().bytes_copied_on_write
    target[:] = nd.maximum(target * target - array(g), target)
    assert_same(target, np.maximum(x * x - g, x))
    assert mx.storage.stats().bytes_copied_on_write == copies
