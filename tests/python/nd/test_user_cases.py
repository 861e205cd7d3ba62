"""Faults that people have reported with large catalogues. The right values follow by arithmetic."""

import json

import numpy as np
import pytest

import mxpool as mx
from support import EMULATED, WIDTH, MiB, assert_same, ramp, ramp_params, ramp_symbol, spare_budget

nd = mx.nd
FIVE = [5, 4, 3, 2, 1]


def bound(ctx, symbol, params, batches, **names):
    module = mx.mod.Module(symbol, context=ctx, label_names=None, **names)
    module.bind(batches.provide_data, for_training=False)
    module.set_params(params, {})
    return module


def test_ten_values_of_a_huge_prediction(ctx, tmp_path):
    with mx.cpu():
        mx.model.save_checkpoint(tmp_path / "ramp", 3, ramp_symbol(), ramp_params(), {})
    with spare_budget(64 * MiB):
        test_iter = mx.io.NDArrayIter(np.arange(5000) % 1000, batch_size=1000)
        model = mx.mod.Module.load(tmp_path / "ramp", 3, context=ctx)
        model.bind(test_iter.provide_data, for_training=False)
        numbers = []
        for preds, i_batch, _ in model.iter_predict(test_iter, num_batch=3):
            numbers.append(i_batch)
            assert (preds[0].shape, preds[0].context) == ((1000, WIDTH), ctx)
            assert_same(
                preds[0][1][:10].as_in_context(mx.cpu()), np.arange(1, 11, dtype=np.float32)
            )
            assert preds[0][716, 1539284].asscalar() == 928
            assert preds[0][999, 2997128].asscalar() == 1903
            assert "1.903e+03]]" in str(preds[0])
        assert numbers == [0, 1, 2]
        assert model.predict(test_iter)[4999, -1].asscalar() == 1903


def test_softmax_beyond_2_to_the_31():
    scores = ramp(np.arange(1000))
    with spare_budget(64 * MiB):
        for row in (999,) if EMULATED else (0, 717, 999):
            assert scores.softmax()[row, 1023].asscalar() == pytest.approx(2.1603573e-4, rel=1e-6)
            assert scores.log_softmax()[row, 1023].asscalar() == pytest.approx(-8.4400667, rel=1e-6)


def test_a_table_larger_than_the_budget(tmp_path):
    nd.save(
        tmp_path / "table", nd.arange(2_000_000, ctx=mx.cpu()).reshape(-1, 1).broadcast_to((0, 16))
    )
    with spare_budget(16 * MiB), spare_budget(16 * MiB, mx.cpu()):
        (table,) = nd.load(tmp_path / "table")
        rows = nd.Embedding(nd.array([0, 1999999]), table, 2_000_000, 16)
        assert_same(rows, np.float32([[0] * 16, [1999999] * 16]))


@pytest.mark.parametrize(
    ("users", "k", "spare"), [(range(32), 100, 64), ([7], 3, 4), (range(1000), 20, 256)]
)
def test_top_k_of_the_ramp(users, k, spare):
    scores = ramp(users, 1024 * k + 5000 if EMULATED and len(users) > 1 else WIDTH)
    with spare_budget(spare * MiB):
        values, indices = nd.topk(scores, k=k, ret_typ="both")
    assert_same(indices, np.tile(1023 + 1024 * np.arange(k, dtype=np.float32), (len(users), 1)))
    assert_same(values, np.tile(1023 + np.float32(users)[:, None], k))


def test_indices_beyond_float32():
    values = nd.zeros(16_777_218)
    values[16_777_217] = 1
    assert nd.topk(values, dtype="int64").asscalar() == 16_777_217
    with pytest.raises(mx.MXNetError, match='dtype="int64"'):
        nd.topk(values)


@pytest.mark.parametrize("expected", [[1], [1, 3], [1, 3, 4, 0]])
def test_ties_go_to_the_lowest_index(expected):
    assert_same(nd.topk(nd.array([7, 9, 7, 9, 9, 1]), k=len(expected)), np.float32(expected))


def test_nan_comes_last():
    assert_same(
        nd.topk(nd.array([1, np.nan, np.inf, -np.inf, 2]), k=5), np.float32([2, 4, 0, 3, 1])
    )


@pytest.mark.parametrize("seen", [[0, 2], [2, 0, 2]])
def test_what_a_user_has_seen(seen):
    assert_same(
        nd.topk(nd.array([FIVE, FIVE]), k=2, exclude=[seen, []]), np.float32([[1, 3], [0, 1]])
    )


def test_fewer_items_than_asked_for():
    values, indices = nd.topk(nd.array([FIVE]), k=3, ret_typ="both", exclude=[[0, 1, 2, 4]])
    assert_same(indices, np.float32([[3, -1, -1]]))
    assert_same(values, np.float32([[2, -np.inf, -np.inf]]))


def test_rank_without_a_sort():
    scores = ramp([5, 999])
    with spare_budget(4 * MiB):
        assert_same(nd.rank(scores, nd.array([1000, 1000])), np.int64([67_298, 67_298]))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_ids_beyond_float32(ctx, dtype):
    ids = [16777216, 16777217, 59000001]
    table = nd.sparse.row_sparse_array((np.float32([[1], [2], [3]]), ids), shape=(60_000_000, 1))
    symbol = mx.sym.Embedding(mx.sym.var("data"), input_dim=60_000_000, output_dim=1, name="e")
    module = mx.mod.Module(symbol, context=ctx)
    module.bind([("data", (2,))])
    module.set_params({"e_weight": table}, {})
    assert_same(
        module.predict(mx.io.NDArrayIter(np.array(ids, dtype), batch_size=2)),
        np.float32([[1], [2], [3]]),
    )
    with pytest.raises(IndexError, match="int64"):
        module.predict(nd.array(ids, dtype="float32"))


def test_outputs_outlive_their_batch(ctx):
    batches = mx.io.NDArrayIter(np.arange(5), batch_size=2)
    module = bound(ctx, ramp_symbol(), ramp_params(), batches)
    outputs = [each[0] for each, _, _ in list(module.iter_predict(batches))]
    assert [each[:, 0].asnumpy().tolist() for each in outputs] == [[0, 1], [2, 3], [4]]
    ids = nd.array([8, 9])
    module.forward(mx.io.DataBatch([ids]))
    ids[:] = 0
    assert_same(module.get_outputs()[0][:, 0], np.float32([8, 9]))


def test_inputs_are_matched_by_name(ctx):
    module = mx.mod.Module(mx.sym.var("user") - mx.sym.var("item"), ["user", "item"], context=ctx)
    module.bind([("user", (1,)), ("item", (1,))])
    assert (
        module.predict(
            mx.io.NDArrayIter({"user": np.float32([5]), "item": np.float32([2])})
        ).asscalar()
        == 3
    )


def test_csr_input_and_row_sparse_weight(ctx, tmp_path):
    nodes = [
        {"op": "null", "name": "data", "attrs": {"__storage_type__": "2"}, "inputs": []},
        {"op": "null", "name": "weight", "attrs": {"__storage_type__": "1"}, "inputs": []},
        {"op": "dot", "name": "dot0", "inputs": [[0, 0, 0], [1, 0, 0]]},
    ]
    (tmp_path / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[2, 0, 0]]}))
    nd.save(
        tmp_path / "m-0000.params",
        {"arg:weight": nd.sparse.row_sparse_array(([[30]], [2]), shape=(4, 1))},
    )
    module = mx.mod.Module.load(tmp_path / "m", 0, context=ctx)
    module.bind([("data", (1, 4))])
    assert module.predict(nd.array([[0, 0, 2, 1]]).tostype("csr")).asscalar() == 60
