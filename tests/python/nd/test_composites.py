"""Operators that compose others: they stay lazy, and any part has the values of the whole."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from support import (
    WIDTH,
    MiB,
    array,
    assert_same,
    assert_same_bits,
    huge_lookup,
    huge_value,
    normal,
    run_mxnet,
    spare_budget,
)

nd = mx.nd
X = normal(0, 40, 300)
LENGTHS = np.arange(40) * 8
IDS = np.random.default_rng(1).integers(-40, 40, (2, 70, 90))
WITHIN = np.arange(300) < LENGTHS[:, None]

COMPOSITES = {
    "where": (lambda x: nd.where(x > 0, x, -x), np.abs(X)),
    "where by row": (
        lambda x: nd.where(array(LENGTHS % 3), x, x * 2),
        np.where(LENGTHS[:, None] % 3, X, X * 2),
    ),
    "one_hot": (
        lambda _: nd.one_hot(array(LENGTHS), 300, 2, -1),
        np.float32(np.where(np.arange(300) == LENGTHS[:, None], 2, -1)),
    ),
    "tile": (lambda x: (-x).tile((2, 3)), np.tile(-X, (2, 3))),
    "repeat": (lambda x: (-x).repeat(3, 0).repeat(2, 1), (-X).repeat(3, 0).repeat(2, 1)),
    "SequenceMask": (
        lambda x: nd.SequenceMask(x, array(LENGTHS), True, 7, 1),
        np.where(WITHIN, X, np.float32(7)),
    ),
    "gather_nd": (lambda x: nd.gather_nd(-x, array(IDS)), -X[IDS[0], IDS[1]]),
    "sort": (lambda x: x.sort(0, False), np.sort(X, 0)[::-1]),
    "argsort": (lambda x: x.floor().argsort(dtype="int64"), np.floor(X).argsort(kind="stable")),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_any_part_has_the_values_of_the_whole(name):
    make, expected = COMPOSITES[name]
    result = make(array(X))
    for key in [np.s_[:], np.s_[3:37:5, ::-7], np.s_[[5, 1, 5], 60:], np.s_[:, [80, 2, 2]]]:
        assert_same(result[key], expected[key])
    assert_same(pickle.loads(pickle.dumps(result)), expected)


def test_where_keeps_the_chosen_bits_whatever_the_other_holds():
    values = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45])
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    for condition in (1e-300, np.nan, -0.0):
        chosen = nd.where(array(np.full(len(x), condition)), array(x), array(y))
        assert_same_bits(chosen, x if condition else y)


def test_a_softmax_within_lengths_ignores_the_padding():
    scores, lengths = normal(2, 3, 5000), np.int32([0, 3, 4500])
    within = np.arange(5000) < lengths[:, None]
    exps = np.exp(np.float64(scores)) * within
    padded = array(np.where(within, scores, np.float32(np.nan)))
    got = nd.softmax(padded, array(lengths), use_length=True)
    np.testing.assert_allclose(got, exps / np.maximum(exps.sum(1, keepdims=True), 1e-9), rtol=1e-5)
    assert_same_bits(got[:, 2:4600:9], got.asnumpy()[:, 2:4600:9])


def test_a_part_of_a_huge_result_costs_that_part():
    wide, rows, last = huge_lookup(), nd.arange(1000), WIDTH - 1
    value = huge_value(999, last)
    with spare_budget(8 * MiB):
        for result, key, expected in [
            (nd.where(wide > 5, wide, -wide), (999, last), value),
            (nd.one_hot(rows, 10**12), (999, 999), 1),
            (wide.tile((3, 1000)), (2999, 1000 * WIDTH - 1), value),
            (wide.repeat(1000, 1), (999, 1000 * WIDTH - 1), value),
            (nd.SequenceMask(wide, rows, True, -1, 1), (999, last), -1),
            (nd.gather_nd(wide, nd.array([[999], [-1]])), 0, value),
            (wide[999:].broadcast_like(wide), (5, last), value),
            (wide.reshape(-1).reshape_like(wide).slice_like(wide), (999, last), value),
            (nd.concatenate([wide, nd.logical_not(wide)]), (1998, last), 1),
            (wide.reshape(1000, WIDTH, 1).norm(axis=2), (999, last), value),
        ]:
            assert result[key].asscalar() == expected


def test_a_gluon_export_with_masks_and_orderings(ctx, tmp_path):
    run_mxnet(f"""
        class Net(mx.gluon.HybridBlock):
            def __init__(self):
                super().__init__()
                self.embed = mx.gluon.nn.Embedding(9, 4)
                self.attend = mx.gluon.nn.Dense(1, flatten=False)
                self.head = mx.gluon.nn.Dense(6)

            def hybrid_forward(self, F, history, lengths):
                rows = F.SequenceMask(self.embed(history), lengths, True, axis=1)
                weights = F.softmax(self.attend(rows).squeeze(2), lengths.astype('int32'),
                                    use_length=True)
                user = (rows * weights.expand_dims(2).broadcast_like(rows)).sum(1)
                user = F.broadcast_div(user, user.norm(axis=1, keepdims=True))
                seen = history.one_hot(9).max(1)
                size = lengths.log1p().expand_dims(1)
                scores = self.head(F.concat(user.tile((1, 2)), seen, size))
                scores = F.where(F.logical_not(seen.slice_like(scores)), scores, scores.expm1())
                return F.concat(scores.sort(axis=1), scores.argsort(axis=1).repeat(2, 1))

        net = Net()
        net.initialize(mx.init.Normal(0.5))
        net.hybridize()
        out = net(mx.nd.arange(12).reshape(3, 4) % 9, mx.nd.array([4, 1, 2]))
        np.save('{tmp_path}/out.npy', out.asnumpy())
        net.export('{tmp_path}/net')
    """)
    inputs = {"data0": np.arange(12).reshape(3, 4) % 9, "data1": np.array([4, 1, 2])}
    module = mx.mod.Module.load(tmp_path / "net", 0, data_names=list(inputs), context=ctx)
    batches = mx.io.NDArrayIter(inputs, batch_size=3)
    module.bind(batches.provide_data)
    expected = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(module.predict(batches), expected, rtol=1e-4, atol=1e-6)
