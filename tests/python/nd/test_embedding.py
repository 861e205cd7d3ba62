import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same

TABLE = [[10], [20], [30]]


def lookup(ids, weight, **options):
    return mx.nd.Embedding(ids, weight, *weight.shape, **options)


def test_neighbouring_ids_above_2_to_the_24_stay_apart():
    ids = [16777216, 16777217, 59000001]
    weight = mx.nd.sparse.row_sparse_array(([[1], [2], [3]], ids), shape=(60_000_000, 1))
    assert_same(lookup(mx.nd.array(ids), weight), np.float32([[1], [2], [3]]))
    assert_same(lookup(mx.nd.array(ids[:1]), weight), np.float32([[1]]))
    with pytest.raises(mx.MXNetError, match="59000000 at position 2 is a float32.*int64"):
        lookup(mx.nd.array(ids, dtype="float32"), weight)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_an_id_out_of_range_raises_unless_it_is_to_be_clipped(stype):
    weight = mx.nd.array(TABLE).tostype(stype)
    clipped = lookup(mx.nd.array([-1, 1.9, 3, np.inf, -1e30]), weight, mode="clip")
    assert_same(clipped, np.float32([[10], [20], [30], [30], [10]]))
    for bad in (-1, -0.5, 2.5, 3):
        with pytest.raises(IndexError, match=f"id {bad} at position 1"):
            lookup(mx.nd.array([1.9, bad]), weight)


def test_the_error_names_the_id_its_position_and_the_limit():
    weight = mx.nd.array(TABLE).tostype("row_sparse")
    with pytest.raises(mx.MXNetError, match="id 7 at position 1 .* limit is 3"):
        lookup(mx.nd.array([0, 7, 1]), weight)
    assert_same(lookup(mx.nd.array([0, 1]), weight), np.float32([[10], [20]]))


def test_the_first_of_many_bad_ids_is_named():
    ids = np.zeros((300, 1000), "int32")
    ids[200:], ids[123, 45] = 9, -4
    with pytest.raises(IndexError, match=r"id -4 at position \(123, 45\)"):
        mx.nd.take(mx.nd.array(TABLE), array(ids), mode="raise")


@pytest.mark.parametrize("mode", ["clip", "wrap", "raise"])
def test_nan_is_never_an_id(mode):
    with pytest.raises(mx.MXNetError, match="position 1 is NaN"):
        mx.nd.take(mx.nd.array(TABLE), mx.nd.array([0, np.nan]), mode=mode)


def test_the_limit_is_not_narrowed_to_the_ids_dtype():
    weight = mx.nd.arange(300).reshape(300, 1).tostype("row_sparse")
    assert_same(lookup(array(np.uint8([255])), weight), np.float32([[255]]))


def test_a_billion_row_table_costs_only_its_stored_rows(ctx):
    before = mx.storage.stats(ctx).in_use
    rows = np.random.default_rng(0).permutation(1000) * 999_983
    weight = mx.nd.sparse.row_sparse_array((rows[:, None], rows), shape=(10**9, 1))
    assert mx.storage.stats(ctx).in_use - before < 50 * 1000
    assert_same(lookup(array([rows, rows + 1]), weight)[..., 0], [rows, 0 * rows])


def test_lazy_ids_lazy_weights_and_out():
    table = np.arange(60_000).reshape(3, 20_000)
    ids = array(np.arange(30_000) % 3)[::-1]
    assert_same(lookup(ids, array(table).astype("int32"))[-2:, 1], np.int32([20_001, 1]))
    out = mx.nd.zeros((1, 1))
    assert mx.nd.sparse.Embedding(ids[:1], mx.nd.array(TABLE), 3, 1, out=out) is out
    assert out.asscalar() == 30
