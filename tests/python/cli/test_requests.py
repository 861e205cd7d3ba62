"""What training accepts, it carries out."""

import json

import numpy as np
import pytest

import mxpool as mx
from support import assert_same, normal

nd, sym = mx.nd, mx.sym
X, Y, W = normal(0, 4, 3), normal(1, 4, 1), normal(2, 1, 3)
GRADIENT = (X @ W.T - Y).T @ X


def layer(weight=None, **options):
    return sym.FullyConnected(sym.var("data"), weight, None, 1, True, name="fc", **options)


def in_a_scope(**attributes):
    with mx.AttrScope(**attributes):
        return layer()


def from_old_json(**attributes):
    graph = json.loads(layer().tojson())
    graph["nodes"][-1]["attrs"] |= {f"weight_{key}": value for key, value in attributes.items()}
    return sym.load_json(json.dumps(graph))


def hidden(attributes):
    return {f"__{key}__": value for key, value in attributes.items()}


SPELLINGS = {
    "var's keywords": lambda **given: layer(sym.var("fc_weight", **given)),
    "var's attr": lambda **given: layer(sym.var("fc_weight", attr=given)),
    "var's hidden keys": lambda **given: layer(sym.var("fc_weight", **hidden(given))),
    "a layer's keywords": layer,
    "a layer's attr": lambda **given: layer(attr=given),
    "a layer's hidden keys": lambda **given: layer(attr=hidden(given)),
    "a scope": in_a_scope,
    "old JSON": from_old_json,
}


def after_backward(scores, optimizer="sgd", dtype="float32", **settings):
    module = mx.mod.Module(sym.LinearRegressionOutput(scores, sym.var("y")), label_names=["y"])
    module.bind([mx.io.DataDesc("data", X.shape, dtype)], [mx.io.DataDesc("y", Y.shape, dtype)])
    module.init_params(arg_params={"fc_weight": nd.array(W, dtype=dtype)})
    module.init_optimizer(optimizer=optimizer, optimizer_params=settings)
    module.forward_backward(mx.io.DataBatch([nd.array(X, dtype=dtype)], [nd.array(Y, dtype=dtype)]))
    return module


def updated(module):
    module.update()
    return module.get_params()[0]["fc_weight"].asnumpy()


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_multipliers_in_every_spelling(spelling, as_object):
    scores = sym.load_json(SPELLINGS[spelling](lr_mult="0.5", wd_mult="3").tojson())
    settings = {"learning_rate": 0.1, "wd": 0.2, "rescale_grad": 0.25}
    optimizer = mx.optimizer.SGD(**settings) if as_object else "sgd"
    found = updated(after_backward(scores, optimizer, **settings))
    np.testing.assert_allclose(found, W - 0.05 * (GRADIENT / 4 + 0.6 * W), rtol=1e-5)


@pytest.mark.parametrize("call", ["sym.var('w', lr_mlt=0)", "layer(weight_lr_mult=0)"])
def test_a_spelling_that_would_do_nothing_is_refused(call):
    with pytest.raises((TypeError, ValueError), match=r"lr_mu?lt"):
        eval(call)


def test_gradients_can_be_read_written_and_clipped():
    module, norm = after_backward(layer(), learning_rate=4), np.linalg.norm(GRADIENT)
    np.testing.assert_allclose(module.get_grads()["fc_weight"], GRADIENT, rtol=1e-5)
    assert module.clip_by_global_norm(2 * norm) == pytest.approx(norm)
    module.get_grads()["fc_weight"] *= -1
    grads = module.get_grads()
    assert module.clip_by_global_norm(0.5) == pytest.approx(norm)
    grads["fc_weight"] = grads["fc_weight"] * 3
    np.testing.assert_allclose(updated(module), W + GRADIENT * 1.5 / norm, rtol=1e-5)


def test_a_gradient_that_is_not_finite_is_not_clipped():
    module = after_backward(layer())
    module.get_grads()["fc_weight"][0, 1] = np.nan
    with pytest.raises(ValueError, match=r"fc_weight.*not finite"):
        module.clip_by_global_norm()


@pytest.mark.parametrize("name", ["adam", "adagrad", "rmsprop", "adadelta", "ftrl"])
def test_states_do_not_underflow_under_float16_weights(name):
    """The gradient's square, 1e-8, is 0 in float16."""
    results = []
    for dtype in ("float16", "float32"):
        updater, weight = (
            mx.optimizer.get_updater(mx.optimizer.create(name)),
            nd.zeros(3, dtype=dtype),
        )
        for _ in range(4):
            updater(0, nd.full(3, 1e-4, dtype="float16").astype(dtype), weight)
        results.append(weight.asnumpy())
    np.testing.assert_allclose(*results, rtol=5e-3, atol=2e-7)


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
def test_any_bound_argument_gets_its_gradient(ctx, stype):
    scores = sym.dot(sym.var("x", stype=stype), sym.var("w"))
    net = sym.Group([scores, sym.BlockGrad(sym.var("unused"))])
    arguments = {"x": nd.array(X).tostype(stype), "w": nd.array(W.T), "unused": nd.ones(2)}
    grads = {name: nd.full(each.shape, 9) for name, each in arguments.items()}
    bound = net.bind(ctx, arguments, grads)
    bound.forward()
    bound.backward([nd.array(Y), nd.ones(2)])
    for name, wanted in {"x": Y @ W, "w": X.T @ Y, "unused": np.zeros(2)}.items():
        np.testing.assert_allclose(grads[name], wanted, rtol=1e-5)


def test_retain_on_a_table_with_no_rows_has_a_gradient():
    table = nd.sparse.zeros("row_sparse", (4, 3))
    table.attach_grad()
    with mx.autograd.record():
        kept = nd.sparse.retain(table, nd.array([1, 3]))
    kept.backward(nd.array(X))
    assert_same(table.grad.asnumpy(), X * np.float32([[0], [1], [0], [1]]))


@pytest.mark.parametrize("metric", [mx.metric.Accuracy(), mx.metric.TopKAccuracy(2)], ids=str)
def test_a_nan_score_earns_no_hit(metric):
    scores = nd.array([[np.nan, 0, 1], [np.nan] * 3, [3, 0, 1], [0, np.nan, 1]])
    metric.update([nd.array([0, 0, 0, 1])], [scores])
    assert metric.get()[1] == 0.25


def test_a_user_whose_scores_are_nan_finds_nothing():
    users = np.float32([[np.nan, 0], [1, 0]])
    assert mx.search.evaluate(users, np.eye(2, dtype="f"), np.array([0, 0]), 1)["recall"] == 0.5


def test_a_misspelt_name_among_some_parameters_is_refused():
    module = mx.mod.Module(layer(), label_names=None)
    module.bind([("data", X.shape)], for_training=False)
    module.set_params({"fc_weight": nd.array(W)})
    with pytest.raises(ValueError, match="no parameter 'fc_wieght'"):
        module.set_params({"fc_wieght": nd.array(2 * W)}, allow_missing=True)
    module.set_params({"other": nd.array(2 * W)}, allow_missing=True, allow_extra=True)
    assert_same(module.get_params()[0]["fc_weight"], W)
