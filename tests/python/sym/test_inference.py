"""Shapes, dtypes and roles, found without running. mxnet_cases.py compares them with MXNet's."""

import types

import numpy as np
import pytest

import mxnet_cases
import mxpool as mx
from mxpool import _core, _registry
from mxpool.nd._array import wrap
from support import WIDTH, assert_same, normal

nd, sym = mx.nd, mx.sym


def allocations(ctx):
    return [mx.storage.stats(each).num_allocs for each in (ctx, mx.cpu())]


def layers():
    rows = sym.Embedding(sym.var("data"), input_dim=9, output_dim=4, name="embed")
    return sym.FullyConnected(rows, num_hidden=3, name="fc")


def described(handles):
    return [(each.shape, each.dtype) for each in handles]


def operator_calls(monkeypatch, cases):
    """Each distinct call in these cases, as its name, settings, inputs and described results."""
    calls = {}

    class Recorder:
        def __init__(self, name):
            self.operator = _core.find_operator(name)

        def __getattr__(self, name):
            return getattr(self.operator, name)

        def configure(self, settings):
            return types.SimpleNamespace(run=lambda arrays: self.run(arrays, settings))

        def run(self, arrays, settings):
            results = self.operator.configure(settings).run(arrays)
            key = repr((self.name, settings, described(arrays)))
            calls[key] = (self.name, settings, arrays, described(results))
            return results

    with monkeypatch.context() as patch:
        patch.setattr(_registry, "operator", Recorder)
        patch.setattr(nd._invoke, "_configured", nd._invoke._configured.__wrapped__)
        for case in cases:
            mxnet_cases.outcome(mx, case)
    return list(calls.values())


def inferred(name, settings, arrays):
    """Also checks it against a run of the graph."""
    names = [f"x{i}" for i in range(len(arrays))]
    graph = _core.compose(name, "node", settings, [_core.variable(x, {})[0] for x in names])
    given = zip(*described(arrays), strict=True)
    shapes, dtypes = (dict(zip(names, each, strict=True)) for each in given)
    outputs = zip(*_core.infer_run(graph, shapes, dtypes), strict=True)
    found = [(tuple(shape), dtype) for shape, dtype in outputs]
    results = sym.Symbol(graph).eval(**dict(zip(names, map(wrap, arrays), strict=True)))
    assert found == described(each._handle for each in results), (name, settings)
    return found


def test_every_operator_is_inferred_as_it_runs(monkeypatch):
    cases = [
        *mxnet_cases.CASES,
        "nd.rank(m, nd.array([0, 1, 2]))",
        "nd.SVMOutput(m, v)",
        "nd._internal.Embedding(ids, w.astype('float16'), 5, 2)",
        "nd._internal.take(a, (ids % 3).astype('int8'), 1)",
        "nd._internal.Cast(a, 'bool')",
        "nd._internal.cast_storage(w, 'csr')",
        "nd._internal._sparse_retain(s, nd.array([1]))",
        *(f"nd._internal._{name}_scalar(a, 2)" for name in ["plus", "rminus", "div", "power"]),
    ]
    calls = operator_calls(monkeypatch, cases)
    seen = {call[0] for call in calls}
    assert {"Embedding", "take", "topk", "rank", "sort", "dot", "_div_scalar"} <= seen
    for name, settings, arrays, made in calls:
        assert inferred(name, settings, arrays) == made, (name, settings)


def test_inference_follows_the_graph_where_nd_has_other_dtypes(monkeypatch):
    cases = [*mxnet_cases.TRUTHS, "a.astype('int32').mean(2)", "nd._internal._greater_scalar(a, 2)"]
    calls = operator_calls(monkeypatch, cases)
    assert {"broadcast_equal", "mean", "_greater_scalar"} <= {call[0] for call in calls}
    for name, settings, arrays, made in calls:
        found = inferred(name, settings, arrays)
        assert [shape for shape, _ in found] == [shape for shape, _ in made], (name, settings)


def test_inference_allocates_nothing(ctx):
    scores = sym.FullyConnected(layers(), num_hidden=WIDTH, name="wide").softmax()
    net = sym.Group([scores.topk(k=5), scores.argsort(dtype="int64"), layers().argmax(1)])
    before = allocations(ctx)
    _, outputs, _ = net.infer_shape(data=(10**9, 2))
    assert outputs == [(10**9, 5), (10**9, WIDTH), (10**9,)]
    assert net.infer_type(data="int64")[1] == [np.float32, np.int64, np.float32]
    assert allocations(ctx) == before


def test_a_module_binds_without_allocating(ctx):
    shapes = {"embed_weight": (9, 4), "fc_weight": (3, 8), "fc_bias": (3,)}
    module = mx.mod.Module(layers().topk(k=2), label_names=None, context=ctx)
    module.set_params({name: nd.ones(shape, mx.cpu(), "float64") for name, shape in shapes.items()})
    before = allocations(ctx)
    module.bind([("data", (5, 2))])
    assert module.output_shapes[0][1] == (5, 2)
    assert allocations(ctx) == before
    assert_same(module.predict(np.ones((1, 2))), np.float32([[0, 1]]))
    with pytest.raises(ValueError, match=r"must have \(3, 12\).*node 'fc'"):
        module.reshape([("data", (5, 3))])


def test_output_shapes_need_no_parameters():
    module = mx.mod.Module(layers(), label_names=None)
    module.bind([("data", (5, 2))])
    assert module.output_shapes == [("fc_output", (5, 3))]


def test_arguments_by_position():
    assert layers().infer_shape((5, 2), None)[0] == [(5, 2), (9, 4), (3, 8), (3,)]
    assert layers().infer_type("int32", np.float64)[1] == [np.float64]


def test_what_is_left_open_or_contradicts_is_named():
    with pytest.warns(UserWarning, match="shapes of data, fc_bias, fc_weight"):
        assert layers().infer_shape() == (None, None, None)
    with pytest.raises(ValueError, match=r"Embedding: the weight has shape \(9, 5\).*'embed'"):
        layers().infer_shape(data=(1, 2), embed_weight=(9, 5))
    with pytest.raises(ValueError, match=r"both the shapes \(\?, 2\) and \(\?, 3\)"):
        (sym.var("a") + sym.var("b")).infer_shape_partial(a=(0, 2), b=(0, 3))
    with pytest.raises(ValueError, match="float32 holds indices only up to"):
        sym.var("a").topk().infer_shape(a=(1, 2**25))
    with pytest.raises(ValueError, match="no input 'date'"):
        layers().infer_shape(date=(1, 2))
    with pytest.raises(ValueError, match="no effect without use_length=True"):
        sym.softmax(sym.var("a"), sym.var("lengths"))


def test_a_dimension_that_depends_on_an_unknown_one_stays_unknown():
    x = sym.var("x")
    net = sym.Group([x.slice((0,), (10,)), x.reshape((-1,)), x.sum(0), x.split(7, 0)[0]])
    assert net.infer_shape_partial(x=(0, 4))[1] == [(0, 4), (0,), (4,), ()]


def test_nothing_is_inferred_through_an_unsupported_operator():
    net = sym.load_json(layers().relu(name="last").tojson().replace('"relu"', '"RNN"'))
    assert net.infer_shape_partial(data=(5, 2))[:2] == ([(5, 2), (9, 4), (3, 8), (3,)], [()])
    for call in (net.infer_shape, net.infer_type, lambda: net.simple_bind(mx.cpu(), data=(5, 2))):
        with pytest.raises(NotImplementedError, match=r"RNN \(node 'last'\)"):
            call()


def test_writes_to_bound_arrays_reach_the_next_forward_and_copy_nothing(ctx):
    x, weight = nd.zeros((2, 100)), normal(0, 5000, 100)
    net = sym.SoftmaxOutput(sym.FullyConnected(sym.var("x"), sym.var("w"), None, 5000, True))
    bound = net.bind(ctx, {"x": x, "w": nd.array(weight)})
    first = bound.forward()[0]
    x[:, 0] = 1
    expected = np.exp(weight[:, 0]) / np.exp(weight[:, 0]).sum()
    np.testing.assert_allclose(bound.forward()[0][1], expected, rtol=1e-5)
    np.testing.assert_allclose(first[1], 1 / 5000, rtol=1e-5)
    del first
    before = mx.storage.stats(ctx).bytes_copied_on_write
    bound.copy_params_from({"w": nd.zeros((5000, 100))})
    assert mx.storage.stats(ctx).bytes_copied_on_write == before
    with pytest.raises(ValueError, match=r"'x' is bound with shape \(2, 100\)"):
        bound.forward(x=nd.ones((3, 100)))
    with pytest.raises(ValueError, match="training needs 'softmaxoutput.*_label'"):
        bound.forward(is_train=True)


def test_simple_bind_follows_annotations_and_shares(ctx):
    net = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=(4, 2), dtype="float32"))
    bound = net.simple_bind(ctx, x=(3, 4))
    other = net.simple_bind(ctx, shared_arg_names=["w"], shared_exec=bound, x=(1, 4))
    bound.arg_dict["w"][:] = 2
    assert other.arg_dict["x"].stype == "csr"
    assert_same(other.forward(x=np.ones((1, 4)))[0], np.float32([[8, 8]]))


def test_ids_stay_ids_through_operators_that_only_move_them():
    x, y, z = sym.var("x"), sym.var("y"), sym.var("z")
    ids = sym.concat(x.tile((1, 2)).reshape_like(z), y + 1)
    found = _core.usages(sym.Embedding(ids, input_dim=9, output_dim=2, name="e")._outputs, {})
    roles = {
        name: (use.holds_ids, use.holds_numbers, use.feeds_ids, use.id_limit, use.is_parameter)
        for name, use in found.items()
    }
    assert roles == {
        "x": (True, False, True, 9, False),
        "y": (False, True, True, 0, False),
        "z": (False, False, False, 0, False),
        "e_weight": (False, True, False, 0, True),
    }


def test_an_input_that_was_left_wide_is_blamed_only_if_it_is_the_cause(ctx):
    module = mx.mod.Module(sym.var("data") * sym.var("w"), label_names=None, context=ctx)
    module.bind([("data", (1,))])
    module.set_params({"w": nd.ones(1)})
    with pytest.raises(ValueError, match="'data' is not narrowed"):
        module.predict(np.int64([2**24 + 1]))
    with pytest.raises(ValueError, match=r"\(2,\) int64, .w. \(1,\)") as caught:
        module.predict(np.int64([2**24 + 1, 0]))
    assert "narrowed" not in str(caught.value)


def test_the_annotated_shape_of_an_unbound_label_does_not_stop_a_module(ctx):
    net = sym.var("data") - sym.var("y", shape=(32,))
    module = mx.mod.Module(net, label_names=["y"], context=ctx)
    module.bind([("data", (2,))])
    batches = mx.io.NDArrayIter(np.float32([5, 6]), np.ones(2), 2)
    assert_same(module.predict(batches), np.float32([4, 5]))
