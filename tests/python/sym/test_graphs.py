"""Symbols, and their JSON."""

import json
import pickle

import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same, normal, run_mxnet

nd, sym = mx.nd, mx.sym
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def graph(*nodes, key="attrs", **rest):
    """A chain from the variable `data`. A node is (operator, attributes)."""
    listed = [{"op": "null", "name": "data", "inputs": []}]
    listed += [
        {"op": op, "name": f"n{i}", key: attributes, "inputs": [[i, 0]]}
        for i, (op, attributes) in enumerate(nodes)
    ]
    return json.dumps({"nodes": listed, "arg_nodes": [0], "heads": [[len(nodes), 0]], **rest})


def evaluate(text):
    return sym.load_json(text).eval(data=array(X))[0]


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
@pytest.mark.parametrize("axis", ["1", "(1,)", "[1]", "(1L,)", " ( -1 , ) ", 1])
@pytest.mark.parametrize("flag", ["True", "true", "1", True])
def test_spellings(key, axis, flag):
    attributes = {"axis": axis, "keepdims": flag, "__lr_mult__": "2", "weight_wd_mult": "0"}
    assert_same(evaluate(graph(("sum_axis", attributes), key=key)), X.sum(1, keepdims=True))


def test_aliases_and_old_forms():
    assert_same(
        evaluate(graph(("_RMinusScalar", {"scalar": "1e-01"}), ("_sparse_negative", {}))),
        X - np.float32(0.1),
    )
    assert evaluate(graph(("Reshape", {"target_shape": "(0,1,3)"}))).shape == (2, 1, 3)
    argmax = ("argmax", {"axis": "-1"})
    assert evaluate(graph(argmax)).shape == (1,)
    assert evaluate(graph(argmax, attrs={"mxnet_version": ["int", 905]})).shape == (2,)


def test_unsupported_operators_are_reported_together_and_only_if_needed():
    symbol = sym.load_json(
        graph(("exp", {}), ("RNN", {}), ("sum", {"colour": "1"}), ("Custom", {}))
    )
    with pytest.raises(
        NotImplementedError, match=r"Custom.*\(node 'n3'\), RNN \(node 'n1'\), sum: .*'colour'"
    ):
        symbol.eval(data=array(X))
    np.testing.assert_allclose(
        symbol.get_internals()["n0_output"].eval(data=array(X))[0], np.exp(X), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (graph(("exp", {}))[:-9], "truncated"),
        ("version https://git-lfs.github.com/spec/v1", "starts with 'version https://git-lfs"),
        ("{}", "no array 'nodes'"),
        (graph(("exp", {})).replace("[[0, 0]]", "[[1, 0]]"), "earlier node"),
        (graph(("exp", {})).replace("[[0, 0]]", "[[0, 1]]"), "output 1 of node 'data'"),
        (graph(("exp", {})).replace('"exp"', "3"), "node 1 has no string 'op'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_graph_is_refused(tmp_path, text, cause):
    (tmp_path / "g.json").write_text(text)
    with pytest.raises(ValueError, match=rf"g\.json.*{cause}"):
        sym.load(tmp_path / "g.json")


def test_a_graph_that_uses_a_hidden_output_can_still_be_cut():
    symbol = sym.load_json(
        graph(("exp", {}), ("LeakyReLU", {"act_type": "rrelu"})).replace("[[2, 0]]", "[[2, 1]]")
    )
    with pytest.raises(NotImplementedError, match="LeakyReLU: its output 1"):
        symbol.eval(data=array(X))
    assert symbol.get_internals()["n0_output"].eval(data=nd.zeros(1))[0].asscalar() == 1


def test_the_deepest_graph_runs():
    assert_same(evaluate("\ufeff" + graph(*[("_plus_scalar", {"scalar": "1"})] * 9999)), X + 9999)


BUILD = """
data = mx.sym.var('data')
hidden = mx.sym.BatchNorm(mx.sym.FullyConnected(data, num_hidden=4, name='fc'), name='bn')
parts = mx.sym.split(hidden, num_outputs=2, name='parts')
both = mx.sym.concat(parts[1].relu(name='r'), parts[0], dim=1, name='both')
net = mx.sym.Group([mx.sym.SoftmaxOutput(both, name='softmax'), parts])
facts = [net.list_arguments(), net.list_auxiliary_states(), net.list_outputs(),
         net.list_inputs(), repr(both)]
"""


def test_names_and_json_are_mxnets(tmp_path):
    ours = {"mx": mx}
    exec(BUILD, ours)
    ours["net"].save(tmp_path / "g.json")
    again = pickle.loads(pickle.dumps(ours["net"]))
    output = run_mxnet(
        BUILD
        + f"print(facts); print(mx.sym.load('{tmp_path}/g.json').get_internals().list_outputs())"
    )
    assert output == f"{ours['facts']}\n{again.get_internals().list_outputs()}\n"


def test_a_new_head_on_a_cut_graph():
    trained = sym.MakeLoss(sym.square(sym.tanh(sym.var("data"), name="hidden") - sym.var("label")))
    with pytest.raises(ValueError, match="hidden_output"):
        trained.get_internals()["hidden"]
    head = sym.FullyConnected(
        trained.get_internals()["hidden_output"], sym.var("w"), no_bias=True, num_hidden=5
    )
    assert head.list_arguments() == ["data", "w"]
    weight = normal(0, 5, 3)
    (best,) = head.topk(k=1).eval(data=array(X), w=array(weight))
    assert_same(best[:, 0], np.float32(np.argmax(np.tanh(X) @ weight.T, 1)))


def test_the_json_of_0_8(data):
    symbol = sym.load(data / "public/mxnet/save_000800.json")
    assert symbol.list_auxiliary_states() == ["batchnorm0_moving_mean", "batchnorm0_moving_var"]
    sizes = {"fc1": (128, 3), "fc2": (64, 128), "fc3": (10, 64)}
    params = {f"{name}_weight": nd.ones(shape) for name, shape in sizes.items()}
    params |= {f"{name}_bias": nd.ones(shape[0]) for name, shape in sizes.items()}
    params |= {name: nd.ones(10) for name in symbol.list_inputs() if name.startswith("batchnorm")}
    np.testing.assert_allclose(
        symbol.eval(data=array(X), **params)[0], np.full((2, 10), 0.1), rtol=1e-6
    )


def test_other_peoples_graphs_can_be_cut_before_what_is_unsupported(data):
    lstm, wide = (
        sym.load(data / "public/lstm-ptb/lstm_ptb-symbol.json"),
        sym.load(data / "public/wide-deep/embedding-fuse.json"),
    )
    with pytest.raises(NotImplementedError, match="RNN.*_zeros"):
        lstm.eval()
    with pytest.raises(NotImplementedError, match="SliceSplitEmbeddingConcatFuse"):
        wide.eval()
    table = normal(0, 10000, 200)
    assert_same(
        lstm.get_internals()["embed_output"].eval(data=array(X), embed_weight=array(table))[0],
        table[X.astype(int)],
    )
    cut = wide.get_internals()["broadcast_add0_output"]
    values = [array(X).tostype("csr"), nd.ones((X.shape[1], 2)), nd.array([1, 2])]
    (linear,) = cut.eval(**dict(zip(cut.list_arguments(), values, strict=True)))
    assert_same(linear, X.sum(1, keepdims=True) + np.float32([1, 2]))


def test_looking_into_a_graph():
    net = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3, no_bias=True, name="fc")
    assert net.get_children().list_outputs() == ["x", "fc_weight"]
    assert net.attr_dict()["fc"] == {"num_hidden": "3", "no_bias": "True"}
    with pytest.raises(TypeError, match="takes no out"):
        mx.sym.exp(net, out=net)
