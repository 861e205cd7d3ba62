"""A read does at most twice the arithmetic of computing each needed step once."""

import re

import numpy as np
import pytest

import mxpool as mx
from support import EMULATED, MiB, assert_same_bits, from_chunks, host_only, normal, spare_budget

nd = mx.nd
# The emulator's GPU leases in pages of 2 MiB, and is slow.
ROWS, SEEDS = (300, 4) if EMULATED else (1100, 60)


def counted(work):
    before = mx._core.arithmetic_done()
    result = work()
    return result, mx._core.arithmetic_done() - before


def lazily(x):
    return x


def stored(x):
    return x.materialize()


def ratio_to_stored_steps(program, read=np.asarray):
    """`program` passes each step through its argument. Also checks that the bits are the same."""
    expected, once = counted(lambda: read(program(stored)))
    result = program(lazily)
    actual, done = counted(lambda: read(result))
    assert_same_bits(actual, expected)
    return done / once


def random_csr(seed, rows, degree):
    columns = np.random.default_rng(seed).integers(0, rows, rows * degree)
    entries = (np.full(rows * degree, 1 / degree, "f4"), (np.arange(rows).repeat(degree), columns))
    return nd.sparse.csr_matrix(entries, shape=(rows, rows))


def random_program(seed, rows, width=24):
    """Each step takes the last one, and perhaps an earlier one, so all of them are needed."""
    mixer = nd.array(normal(seed, rows, rows) / np.sqrt(rows))
    weight = nd.array(normal(seed + 1, width, width) / np.sqrt(width))
    first, graph = nd.array(normal(seed + 2, rows, width)), random_csr(seed, rows, 5)
    ids = nd.array(np.random.default_rng(seed).permutation(rows))
    half = rows // 2
    kinds = [
        lambda s, x, y: nd.dot(mixer, x),
        lambda s, x, y: nd.tanh(s(nd.dot(x, weight))),
        lambda s, x, y: nd.dot(graph, x),
        lambda s, x, y: nd.dot(y, s(nd.dot(x, y, transpose_a=True))) / rows,
        lambda s, x, y: nd.dot(s(nd.softmax(s(nd.dot(x, y, transpose_b=True)))), x),
        lambda s, x, y: x - s(y.mean(axis=0, keepdims=True)),
        lambda s, x, y: x / s(1 + abs(y).max(axis=1, keepdims=True)),
        lambda s, x, y: nd.softmax(x, axis=0) * rows,
        lambda s, x, y: nd.take(x, ids) + y,
        lambda s, x, y: nd.concat(x[half:], x[:half], dim=0) + y,
        lambda s, x, y: x.reshape(width, rows).T + x,
        lambda s, x, y: x[::-1] * nd.sigmoid(x),
    ]

    def program(step):
        rng = np.random.default_rng(seed)
        steps = [first]
        for _ in range(rng.integers(4, 11)):
            kind, other = kinds[rng.integers(len(kinds))], steps[rng.integers(len(steps))]
            steps.append(step(kind(step, steps[-1], other)))
        return steps[-1]

    return program


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_deep_programs(seed):
    program = random_program(seed, ROWS)
    with spare_budget((64 if EMULATED else [12, 24, 400][seed % 3]) * MiB):
        assert ratio_to_stored_steps(program) <= 2


def repeated_product(depth=5, rows=ROWS, width=64):
    mixer, first = nd.array(normal(0, rows, rows) / np.sqrt(rows)), nd.array(normal(1, rows, width))

    def program(step):
        x = first
        for _ in range(depth):
            x = step(nd.dot(mixer, x))
        return x

    return program


def assigned(x):
    target = nd.zeros((2 * x.shape[0], x.shape[1]))
    target[::2] = x
    return target.asnumpy()


CONSUMERS = {
    "asnumpy": np.asarray,
    "materialize": lambda x: x.materialize().asnumpy(),
    "iter_chunks": from_chunks,
    "assignment": assigned,
    "tostype": lambda x: x.tostype("row_sparse").asnumpy(),
    "topk": lambda x: nd.topk(nd.dot(x[:9], x, transpose_b=True), k=3).asnumpy(),
    "rank": lambda x: nd.rank(nd.dot(x[:9], x, transpose_b=True), nd.arange(9)).asnumpy(),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_every_consumer_computes_nested_products_once(consumer):
    passes = 2 if consumer == "tostype" else 1  # it finds the rows, and then reads them
    program = repeated_product()
    with spare_budget((64 if EMULATED else 3) * MiB):
        assert ratio_to_stored_steps(program, CONSUMERS[consumer]) <= 1.25 * passes


@host_only
def test_a_chain_holds_two_steps_at_a_time():
    graph, first = random_csr(0, 20_000, 4), nd.array(normal(0, 20_000, 32))  # 2.4 MiB a step

    def program(step):
        x = first
        for _ in range(12):
            x = step(nd.dot(graph, x))
        return x

    with spare_budget(7 * MiB):
        assert ratio_to_stored_steps(program) <= 1.1


def test_a_slice_pays_for_the_columns_that_it_needs():
    result = repeated_product(depth=4)(lazily)
    _, done = counted(result[:10, 8:12].asnumpy)
    assert done <= 1.1 * (3 * ROWS + 10) * 4 * ROWS


def test_a_few_rows_of_a_graph_pay_for_their_neighbours():
    graph, x = random_csr(0, 50_000, 3), nd.array(normal(0, 50_000, 16))
    for _ in range(4):
        x = nd.dot(graph, x)
    _, done = counted(x[100:200].asnumpy)
    assert done <= 100 * 16 * (3 + 9 + 27 + 81)


@pytest.mark.parametrize("rows", [slice(5, 250), slice(None, None, -3)])
def test_a_part_of_a_step_is_kept_through_reshapes_and_joins(rows):
    inner = repeated_product(depth=2, width=32)
    left = nd.array(normal(2, 3 * ROWS, len(range(ROWS)[rows])))

    def program(step):
        x = inner(step)
        joined = nd.concat(x, x * 2, dim=1).reshape(ROWS, 4, 16)
        return nd.dot(left, step(joined[rows, 1:3].reshape(0, -1)))

    with spare_budget((64 if EMULATED else 2) * MiB):
        assert ratio_to_stored_steps(program) <= 1.25


@host_only
def test_layers_that_go_row_by_row_keep_nothing():
    x, weight = nd.array(normal(0, 60_000, 64)), nd.array(normal(1, 64, 64) / 8)
    for _ in range(4):
        x = x + nd.tanh(nd.dot(x, weight))
    before = mx.storage.stats().in_use
    mx.storage.reset_peak()
    _, done = counted(x.asnumpy)
    assert done <= 1.1 * 4 * x.size * (64 + 2)
    assert mx.storage.stats().peak_in_use - before < x.size * 4


@host_only
def test_a_step_that_does_not_fit_is_repeated_inside_the_budget():
    users, items = nd.array(normal(0, 600, 32)), nd.array(normal(1, 20_000, 8))
    weight = nd.array(normal(2, 8, 32))
    scores = nd.dot(users, nd.tanh(nd.dot(items, weight)), transpose_b=True).max(axis=1)
    expected = scores.asnumpy()
    with spare_budget(MiB):  # the step takes 2.4 MiB
        assert_same_bits(scores.asnumpy(), expected)


@host_only
def test_explain_says_what_is_kept_and_computes_nothing():
    result = repeated_product(depth=3, rows=2000)(lazily)
    text, done = counted(result.explain)
    assert done == 0
    assert re.search(r"keeps %\d \(500 KiB\), %\d \(500 KiB\), and", text)
    assert "keeps nothing" in (nd.ones((2000, 64)) + 1).explain()


@pytest.mark.parametrize("first_on_host", [False, True])
def test_steps_that_lookups_repeat_are_kept_on_their_own_device(first_on_host):
    home = mx.cpu() if first_on_host else None
    first, weight = nd.array(normal(0, 200, 64), ctx=home), nd.array(normal(1, 64, 64), ctx=home)
    ids = nd.array(np.random.default_rng(0).integers(0, 200, (200, 6)))

    def program(step):
        x = step(nd.dot(first, weight))
        for _ in range(4):
            x = step(nd.take(x, ids).sum(axis=1))
        return x

    assert ratio_to_stored_steps(program) <= 1.1
