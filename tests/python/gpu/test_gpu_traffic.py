"""Each hot kernel's warps touch at most 1.25 times the bytes that the work has to move."""

import numpy as np
import pytest

import mxpool as mx
from support import array, emulator_counts, emulator_only, emulator_settings, normal

pytestmark = emulator_only
nd = mx.nd
ROWS, WIDTH = 2048, 64
TABLE = 4 * ROWS * WIDTH


def assert_moves(needed, work, most=1.25):
    with emulator_counts("sectors") as counts, emulator_settings(counts_sectors=1):
        work().materialize()
    assert 0.99 * needed <= 32 * counts["sectors"] <= most * needed


def stored(*shape):
    values = array(normal(sum(shape), *shape))
    nd.waitall()
    return values


@pytest.mark.parametrize(
    ("passes", "work"),
    [
        pytest.param(1, lambda a: a.reshape(-1).sum(), id="sum"),
        pytest.param(1, lambda a: a.reshape(4, -1).argmax(1), id="argmax"),
        pytest.param(1, lambda a: a.sum(1), id="short row sums"),
        pytest.param(1, lambda a: a.sum(0), id="column sums"),
        pytest.param(3, lambda a: a.reshape(2, -1).softmax(), id="softmax"),
        pytest.param(3, lambda a: a.reshape(-1, 1024).softmax(), id="short softmax"),
        pytest.param(1, lambda a: a.reshape(-1).topk(k=5), id="topk"),
        pytest.param(1, lambda a: nd.rank(a.reshape(1, -1), [7]), id="rank"),
        pytest.param(2, lambda a: a + 1, id="map"),
        pytest.param(1.5, lambda a: a.astype("float16"), id="cast"),
    ],
)
def test_a_stored_array(passes, work):
    table = stored(ROWS, WIDTH)
    assert_moves(passes * TABLE, lambda: work(table))


@pytest.mark.parametrize("rows", [1, 8, 128])
@pytest.mark.parametrize("transposed", [True, False])
def test_a_product_reads_its_table_once(rows, transposed):
    queries, table = stored(rows, WIDTH), stored(*(ROWS, WIDTH)[:: 1 if transposed else -1])
    # A tile of 128 by 128 reads as much of each operand.
    needed = TABLE * (2 if rows == 128 else 1) + 4 * rows * ROWS
    assert_moves(needed, lambda: nd.dot(queries, table, transpose_b=transposed))


@pytest.mark.parametrize("rows", [1, 4, 9])
def test_top_k_reads_its_table_once(rows):
    queries, table = stored(rows, WIDTH), stored(32 * ROWS, WIDTH)
    assert_moves(32 * TABLE, lambda: nd.dot(queries, table, transpose_b=True).topk(k=1))


def test_a_query_of_nan_does_not_read_the_table_again():
    queries, table = stored(9, WIDTH), stored(32 * ROWS, WIDTH)
    queries[4, 2] = np.nan
    nd.waitall()
    assert_moves(32 * TABLE, lambda: nd.dot(queries, table, transpose_b=True).topk(k=1))


@pytest.mark.parametrize(("rows", "k", "items"), [(1, 1000, 2**17), (9, 300, 2**16)])
def test_a_large_k_scores_a_few_parts_for_each_winner(rows, k, items):
    """Whole groups would be 128 items for each."""
    queries, table = stored(rows, 32), stored(items, 32)
    needed = 4 * 32 * (items + rows * k * 8)
    assert_moves(needed, lambda: nd.dot(queries, table, transpose_b=True).topk(k=k), 1.5)


def test_a_deep_table_is_rounded_once_for_many_rows():
    rows, items, depth = 256, 1024, 400
    queries, table = stored(rows, depth), stored(items, depth)
    rounding = (4 + 2) * (rows + items) * depth
    multiplying = items // 128 * 2 * (rows + 128) * depth
    assert_moves(rounding + multiplying, lambda: no_pairs(queries, table), 1.05)


def no_pairs(queries, table):
    assert mx.search.within(queries, table, 1e6).data.size == 0
    return queries


def test_a_large_k_of_rising_scores_reads_few_groups_again():
    scores = array(np.arange(2**20, dtype="float32"))
    nd.waitall()
    assert_moves(4 * 2**20, lambda: scores.topk(k=210), 1.5)


def test_a_lookup_and_a_csr_product():
    table, ids = stored(ROWS, WIDTH), array(np.arange(ROWS) * 7 % ROWS)
    assert_moves(2 * TABLE, lambda: table.take(ids))
    left = array(np.tile(np.eye(64, dtype="float32"), 32)).tostype("csr")
    assert_moves(TABLE, lambda: nd.dot(left, table))
