"""Names that mxpool shares with MXNet take MXNet's arguments, in MXNet's order."""

import json
import re
import subprocess

import numpy as np
import pytest

import mxnet_signatures
import mxpool as mx
from mxpool import nd, sym
from support import mxnet_python, normal

# MXNet's parameters that are deliberately not in their place or lack their default, by name.
DIFFERENCES = {
    # MXNet lists this one, but refuses it and takes `deterministic`.
    "SparseEmbedding": {"sparse_grad"},
    # A saved graph computes what it did before, unless its casts are asked to go.
    "tojson": {"remove_amp_cast"},
    "save": {"remove_amp_cast"},
    "save_checkpoint": {"remove_amp_cast"},
    # It takes its type, as kv.create does.
    "KVStore": {"handle"},
}
# Only the library calls these constructors.
MADE_BY_FUNCTIONS = {"NDArray", "BaseSparseNDArray", "CSRNDArray", "RowSparseNDArray", "Symbol"}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    path = tmp_path_factory.mktemp("mxnet") / "signatures.json"
    subprocess.run([mxnet_python(), mxnet_signatures.__file__, path], check=True, timeout=300)
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def ours():
    return mxnet_signatures.signatures(mx, type(sym.var("x").simple_bind(mx.cpu(), x=(1,))))


def differences(path, ours, theirs):
    """Those of MXNet's parameters that ours lack, have elsewhere, or give another default."""
    is_variadic = any(key.startswith("*") and not key.startswith("**") for key in theirs)
    # Every operator takes `attr` without listing it, and MXNet's symbols ignore `out`.
    unlisted = ("attr", "out") if path.startswith("sym.") and "out" in theirs else ()
    for place, (key, default) in enumerate(theirs.items()):
        if key.startswith("*") or key in unlisted:
            continue
        if key not in ours:
            yield key
            continue
        has_place = key not in ("out", "name") and not is_variadic
        has_other_default = None not in (default, ours[key]) and ours[key] != default
        if has_other_default or (has_place and list(ours).index(key) != place):
            yield key


def test_shared_names_take_mxnets_parameters(ours, theirs):
    shared = ours.keys() & theirs.keys()
    assert len(shared) > 500
    found = {}
    for path in sorted(shared):
        name = path.rpartition(".")[2]
        if name not in MADE_BY_FUNCTIONS:
            found.setdefault(name, set()).update(differences(path, ours[path], theirs[path]))
    assert {name: keys for name, keys in found.items() if keys} == DIFFERENCES


def test_an_operator_is_wherever_mxnet_has_it(ours, theirs):
    operators = {path.removeprefix("nd.") for path in ours if path.startswith("nd.")}
    spaces = ["sym", "nd.sparse", "sym.sparse", "nd.NDArray", "sym.Symbol"]
    wanted = {f"{space}.{name}" for space in spaces for name in operators} & theirs.keys()
    # A graph has no operator without inputs, and none that writes to one.
    missing = {path for path in wanted - ours.keys() if not re.fullmatch(r"sym\..*_update", path)}
    makers = ("eye", "linspace", "normal", "random_normal", "random_uniform", "uniform")
    assert missing == {f"sym.{name}" for name in (*makers, "contrib.allclose")}


@pytest.mark.parametrize(
    "call",
    [
        "nd.softmax(x, 0)",
        "x.softmax(np.int64(1), 2.0)",
        "nd.SoftmaxOutput(x, x, True)",
        "nd.SoftmaxOutput(x, x, False, True)",
        "nd.Dropout(x, 0.5, x)",
        "nd.MakeLoss(x, x)",
        "x[:1].squeeze(0, x[1])",
        "nd.argmax(x, 0, False, 'i8')",
        "nd.argmax(x, 0, False, None, x[0])",
        "nd.power(lhs=x, rhs=2)",
        "x.broadcast_like(rhs=x)",
        "nd.LeakyReLU(x, nd.ones(4), act_type='prelu')",
        "sym.softmax(d, 0)",
        "sym.Embedding(d, None, 5, 2, 'name')",
        "sym.Embedding(d, None, 5, 2, 'float16', 'name')",
        "sym.LinearRegressionOutput(d, None, 'name')",
        "sym.Dropout(d, 0.5, 'name').eval(d=x)",
        "sym.BatchNorm(d, None, None, None, None, 0.1, 0.9, True, False, False, 1, 'name')",
        "sym.BatchNorm_v1(d, d, d, d, d)",
        "d.flatten('name')",
        "mx.mod.Module(d, ['d'], None, fixed_param_names=['absent'])",
    ],
)
def test_an_argument_in_anothers_place_is_refused(call):
    names = {"mx": mx, "nd": nd, "np": np, "sym": sym, "d": sym.var("d")}
    with pytest.raises((TypeError, ValueError)):
        eval(call, names | {"x": nd.array(normal(0, 2, 3, 4))})


def test_dropout_at_inference_drops_when_asked():
    graph = sym.load_json(sym.Dropout(sym.var("d"), mode="always").tojson())
    ones = nd.ones((20, 20))
    dropped = [nd.Dropout(data, 0.5, "always") for data in (ones, ones.tostype("csr"))]
    for each in [*dropped, *graph.eval(d=ones)]:
        assert set(each.asnumpy().flat) == {0, 2}
