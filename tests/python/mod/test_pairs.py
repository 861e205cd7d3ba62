"""Module.predict_all against the same model on every pair."""

import numpy as np
import pytest

import mxpool as mx
import recommenders
from support import MiB, array, assert_same, host_only, normal, run_mxnet, spare_budget

sym, ROWS = mx.sym, 6
OVER = {"factorisation": "item", "neumf": "item", "wide_and_deep": "fields"}
# The sums of a split layer come in another order.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The checkpoints, and MXNet's scores of the first rows with each of 300 items."""
    folder = tmp_path_factory.mktemp("pairs")
    run_mxnet(f"""
        import sys
        sys.path.insert(0, {recommenders.__file__.rpartition("/")[0]!r})
        import recommenders
        for name, over in {OVER}.items():
            model, path = recommenders.MODELS[name](mx, recommenders.SMALL), '{folder}/' + name
            recommenders.save(mx, model, path)
            given = recommenders.inputs(mx, model, 300)
            items = np.arange(300) if over == "item" else given[over]
            (other,) = set(given) - {{over}}
            rows = given[other][:{ROWS}]
            rows = np.repeat(rows if over == "item" else rows.asnumpy(), 300, axis=0)
            rows = rows if over == "item" else mx.nd.array(rows).tostype("csr")
            pairs = {{other: rows, over: np.concatenate([items] * {ROWS})}}
            data = mx.io.NDArrayIter(pairs, batch_size=300, last_batch_handle="discard")
            np.save(path, recommenders.load(mx, model, path, data).predict(data).asnumpy()[:, -1])
    """)
    return folder


@pytest.mark.parametrize("name", OVER)
def test_checkpoints_score_as_in_mxnet(ctx, saved, name):
    model, over = recommenders.MODELS[name](mx, recommenders.SMALL), OVER[name]
    given = recommenders.inputs(mx, model, 300)
    items = None if over == "item" else given[over]
    batches = mx.io.NDArrayIter({key: each[:ROWS] for key, each in given.items()}, batch_size=4)
    module = recommenders.load(mx, model, saved / name, batches, context=ctx)
    if name == "wide_and_deep":
        with pytest.raises(mx.MXNetError, match="slice the symbol"):
            module.predict_all(batches, over, items)
        params = module.get_params()
        module = mx.mod.Module(
            sym.slice_axis(module.symbol, axis=1, begin=1, end=2),
            sorted(given),
            ["label"],
            context=ctx,
        )
        module.bind(batches.provide_data, for_training=False)
        module.set_params(*params)
    wanted = np.load(saved / f"{name}.npy").reshape(ROWS, 300)
    np.testing.assert_allclose(
        module.predict_all(batches, over, items).asnumpy(), wanted, **TOLERANCE
    )
    some = [7, 299, 7] if items is None else items[[7, 299, 7]]
    found = module.predict_all(batches, over, some).asnumpy()
    np.testing.assert_allclose(found, wanted[:, [7, 299, 7]], **TOLERANCE)


def module_of(ctx, head, items=40, shape=(5,)):
    def embed(side, name, width):
        rows = 9 if side == "user" else items
        return sym.Embedding(sym.var(side), input_dim=rows, output_dim=width, name=name)

    sides = (
        embed("user", "u", 16),
        embed("item", "v", 16),
        embed("user", "a", 1),
        embed("item", "b", 1),
    )
    module = mx.mod.Module(head(*sides), ["user", "item"], None, context=ctx)
    module.bind([("user", shape), ("item", shape)], for_training=False)
    module.init_params(mx.init.Normal(0.5))
    return module


def layer(data, width=1):
    return sym.FullyConnected(data, num_hidden=width)


def product(u, v):
    return sym.sum(u * v, axis=-1, keepdims=True)


PRODUCTS = {
    "sum": lambda u, v, a, b: product(u, v),
    "mean": lambda u, v, a, b: sym.mean(u * v, axis=-1),
    "biases": lambda u, v, a, b: sym.sigmoid(a + product(v, u) + b) * 5,
    "weighted": lambda u, v, a, b: layer(u * v),
    "batch_dot": lambda u, v, a, b: sym.batch_dot(u.reshape((-1, 1, 16)), v.reshape((-1, 16, 1))),
    "towers": lambda u, v, a, b: product(layer(u, 20).tanh(), layer(v, 20).relu()).reshape((5,)),
}
OTHERS = {
    "distance": lambda u, v, a, b: sym.sum(sym.square(u - v), axis=-1),
    "crossed": lambda u, v, a, b: layer(layer(sym.concat(u, u * v, v, b, dim=-1), 7).relu()),
    "stacked": lambda u, v, a, b: layer(sym.max(sym.stack(u, v, axis=1), axis=1)),
    "normalised": lambda u, v, a, b: layer(sym.BatchNorm(layer(u + v, 3))),
    "gated": lambda u, v, a, b: layer(sym.broadcast_mul(sym.softmax(u + v), b)),
    "split": lambda u, v, a, b: product(*sym.split(u + v, num_outputs=2, axis=-1)),
    "biases alone": lambda u, v, a, b: b + a,
}


@pytest.mark.parametrize("shape", [(5,), (5, 1)])
@pytest.mark.parametrize("name", PRODUCTS | OTHERS)
def test_any_graph_scores_as_on_each_pair(ctx, name, shape):
    module = module_of(ctx, (PRODUCTS | OTHERS)[name], shape=shape)
    users, items = np.mgrid[:9, :40].reshape(2, -1, *shape[1:])
    wanted = module.predict(mx.io.NDArrayIter({"user": users, "item": items}, batch_size=5))
    found = module.predict_all(np.arange(9), "item")
    np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy().reshape(9, 40), **TOLERANCE)


@host_only
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_factorisation_becomes_the_fused_product(ctx, name):
    scores = module_of(ctx, PRODUCTS[name], 20_000).predict_all({"user": np.arange(9)}, "item")
    assert "one fused sweep" in scores.explain(k=3)


@host_only
def test_each_side_is_computed_once(ctx):
    head = lambda u, v, a, b: layer(layer(sym.concat(u, v), 64).relu())  # noqa: E731
    module, before = module_of(ctx, head, 5000), mx._core.arithmetic_done()
    with spare_budget(16 * MiB):  # the pairs' hidden layer takes 122
        scores = module.predict_all(np.arange(100) % 9, "item")
        best = mx.nd.topk(scores, k=3, dtype="int64")
    assert mx._core.arithmetic_done() - before < 100 * 5000 * 64 * 8  # unsplit, 32 for each
    assert_same(best, np.argsort(-scores.asnumpy(), kind="stable")[:, :3])


def test_what_cannot_be_paired_is_named(ctx):
    module = module_of(ctx, PRODUCTS["sum"])
    with pytest.raises(mx.MXNetError, match="over must be one of"):
        module.predict_all([1], "film")
    with pytest.raises(IndexError, match="40"):
        module.predict_all([1], "item", [3, 40])
    with pytest.raises(mx.MXNetError, match="must give rows of"):
        module.predict_all({"item": array(normal(0, 3))}, "item")
    with pytest.raises(mx.MXNetError, match="each pair on its own"):
        module_of(ctx, lambda u, v, a, b: sym.sum(u * v, axis=0)).predict_all([1], "item")
