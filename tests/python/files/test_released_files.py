"""Pickles and a graph that the release at 87ddaa2 wrote keep the values and dtypes that it gave.

Run as a script with that release on PYTHONPATH, this file writes the samples.
"""

import io
import lzma
import os
import pickle
import tempfile

import numpy as np
import pytest

import mxpool as mx
from support import TESTS, array, assert_same, host_only

nd, sym = mx.nd, mx.sym
PICKLES = TESTS / "released_expressions.pickle.xz"
GRADIENT = TESTS / "released_gradient.pickle.xz"
GRAPH = TESTS / "released_graph.json"

TABLE = np.float32([[-7, 0, 2, 5], [3, -1, 0, 8], [1, 6, -4, 2]])
IDS = np.float32([-2, 1, 9])
REPEATS = 1500  # which makes each result too large to be computed at the call
UNARY = "sqrt log log1p log2 exp expm1 tanh reciprocal square sign floor ceil negative abs"

# What the release ran, and the same in NumPy. x, i, u and h are float32, int32, uint8 and float16.
CASES = {
    **{
        f"{a} {sign} {b}": f"({a} {sign} {b}).astype({a}.dtype)"
        for sign in ("==", "!=", "<", "<=", ">", ">=")
        for a, b in [("x", "2"), ("i", "i[::-1]")]
    },
    "h > 0": "np.float16(h > 0)",
    "(u > 2) * 200 + u": "np.uint8(u > 2) * 200 + u",
    "(i > 0) + (i > 2) - 1": "np.int32(i > 0) + (i > 2) - 1",
    **{
        f"nd.logical_{name}({a}, {a}[::-1])": f"np.logical_{name}({a}, {a}[::-1]).astype({a}.dtype)"
        for name in ("and", "or", "xor")
        for a in "xi"
    },
    "nd.logical_not(x)": "np.float32(x == 0)",
    "i / 2": "np.int32(i / 2)",
    "7 / (i + 9)": "7 // (i + 9)",
    "i / (i[::-1] + 9)": "np.int32(i / (i[::-1] + 9))",
    "u / 3": "u // 3",
    "i % 3": "i % 3",
    "i ** 2": "i ** 2",
    "i * 2.5": "i * 2",
    "nd.sqrt(abs(i))": "np.int32(np.sqrt(abs(i)))",
    "i.mean(axis=1)": "np.int32(i.mean(1))",
    "(i > 0).mean(axis=1)": "np.int32((i > 0).mean(1))",
    "i.sum(axis=1)": "i.sum(1, 'int32')",
    "x.mean(axis=1)": "x.mean(1)",
    "x.max(axis=1) - x.min(axis=1)": "np.ptp(x, 1)",
    "nd.Embedding(ids, table, 3, 4)": "table[near]",
    "nd.Embedding(ids.clip(0, 2), table.tostype('row_sparse'), 3, 4)": "table[near]",
    "nd.take(table, ids)": "table[near]",
    "nd.take(table, ids, mode='wrap')": "table[np.int32(ids) % 3]",
    "nd.take(table, ids, axis=1)": "table.take(np.int32(ids), 1, mode='clip')",
    "nd.pick(x, ids)": "x[np.arange(len(x)), np.int32(ids).clip(0, 3)]",
    "nd.pick(x, ids, mode='wrap')": "x[np.arange(len(x)), np.int32(ids) % 4]",
    "nd.one_hot(ids, 3)": "np.float32(ids[:, None] == np.arange(3))",
    "nd.where(x > 0, x, -2 * x)": "np.where(x > 0, x, -2 * x)",
    "x.clip(-1, 2)": "x.clip(-1, 2)",
    **{f"nd.{name}(x / 4 + 2)": f"np.{name}(x / 4 + 2)" for name in UNARY.split()},
    "nd.relu(x) + nd.sigmoid(x)": "np.maximum(x, 0) + 1 / (1 + np.exp(-x))",
    "nd.rsqrt(x + 8) + nd.softsign(x + 8)": "(x + 8) ** -0.5 + (x + 8) / (x + 9)",
    "nd.Activation(x, 'softrelu')": "np.logaddexp(x, 0)",
    "nd.LeakyReLU(x)": "np.where(x > 0, x, x / 4)",
    "nd.LeakyReLU(x, act_type='elu')": "np.where(x > 0, x, np.expm1(x) / 4)",
    "nd.softmax(x)": "softmax(x)",
    "nd.log_softmax(x / 4)": "np.log(softmax(x / 4))",
    "nd.FullyConnected(x, table, table[:, 0], 3)": "x @ table.T + table[:, 0]",
    "nd.dot(x, table.T)": "x @ table.T",
    "nd.dot(table.tostype('csr'), x.T)": "table @ x.T",
    "nd.concat(x, -x)[::-2, 1:].T": "np.hstack([x, -x])[::-2, 1:].T",
    "x.argmax(axis=1)": "np.float32(x.argmax(1))",
    "nd.batch_dot(x.reshape(-1, 3, 4), x.reshape(-1, 4, 3))": (
        "x.reshape(-1, 3, 4) @ x.reshape(-1, 4, 3)"
    ),
    "nd.linear_cross_entropy(x / 64, table, ids.clip(0, 2))": (
        "-np.log(softmax(x / 64 @ table.T)[np.arange(len(x)), near])"
    ),
    "x.astype('bool')": "x != 0",
    "table.tostype('csr')": "table",
    "tall.tostype('default')": "tall",
    "tall.sum(axis=1)": "tall.sum(1)",
    "updated": "tall - np.roll(tall, 2, 0)",
    "widened": "np.tile(x, (4, 1))",
    "nd.dot(table, widened.T)": "table @ np.tile(x, (4, 1)).T",
}


def operands(library, make):
    table = make(TABLE)
    x = library.tile(table, (REPEATS, 1))
    names = {"table": table, "x": x, "ids": library.tile(make(IDS), (REPEATS,))}
    names |= {"i": x.astype("int32"), "u": abs(x).astype("uint8"), "h": x.astype("float16")}
    return names


def expected(case):
    names = operands(np, np.asarray)
    names["near"] = np.int32(names["ids"]).clip(0, 2)
    names["tall"] = np.pad(TABLE, [(0, 3 * REPEATS - 3), (0, 0)])
    names["softmax"] = lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return eval(CASES[case], {"np": np, **names})


def steps(pickled):
    """The kinds of node that a pickle holds, inputs first."""

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            return lambda version, stype, steps: [step[0] for step in steps]

    return Reader(io.BytesIO(pickled)).load()


@pytest.fixture(scope="module")
def samples():
    return pickle.loads(lzma.decompress(PICKLES.read_bytes()))


@host_only
@pytest.mark.parametrize("case", CASES)
def test_an_expression_keeps_its_values_and_dtype(samples, case):
    assert steps(samples[case])[-1] != "values"
    loaded, wanted = pickle.loads(samples[case]), expected(case)
    for found in (loaded.asnumpy(), pickle.loads(pickle.dumps(loaded)).asnumpy()):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@host_only
def test_random_values_are_those_that_the_release_drew(samples):
    assert steps(samples["drawn"]) == ["values"]
    assert_same(pickle.loads(samples["noise"])[::500], pickle.loads(samples["drawn"]))


def test_the_samples_hold_these_kinds_of_node(samples):
    kinds = "broadcast cast concatenate csr csr_product iota map normalise patched_rows pick "
    kinds += "product random reduce reshape row_sparse slice softmax softmax_sums spread_rows "
    kinds += "take transpose values widen"
    assert {kind for each in samples.values() for kind in steps(each)} == set(kinds.split())


def wide_layer():
    """Its gradient is too large to be stored."""
    classes = 1_100_000
    return TABLE / 8, np.resize(TABLE[:2], (classes, 4)), np.resize(np.float32([0, 1]), classes)


@host_only
def test_the_lazy_gradient_of_a_wide_loss_keeps_its_values():
    pickled = lzma.decompress(GRADIENT.read_bytes())
    assert "class_gradient" in steps(pickled)
    x, w, b = map(np.float64, wide_layer())
    exps = np.exp(x @ w.T + b)
    errors = exps / exps.sum(1, keepdims=True) - np.eye(3, len(w))
    loaded = pickle.loads(pickled)
    for found in (loaded, pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_allclose(found.asnumpy(), errors.T @ x, rtol=1e-4, atol=1e-12)


def write_gradient():
    x, w, b = map(array, wide_layer())
    w.attach_grad()
    with mx.autograd.record():
        nd.linear_cross_entropy(x, w, nd.arange(3), b).backward()
    GRADIENT.write_bytes(lzma.compress(pickle.dumps(w.grad, 4)))


def graph():
    x, i, ids = sym.var("x"), sym.var("i", dtype="int32"), sym.var("ids")
    compared = [x > 2, i <= 0, sym.broadcast_logical_and(x, x - 2), (i > 0) + (i > 2)]
    divided = [i / 2, i / (i + 9), sym.mean(i, axis=1), i * 2.5]
    taken = [sym.take(x, ids), sym.take(x, ids, mode="wrap")]
    return sym.Group([*compared, *divided, *taken, sym.pick(x, ids), sym.pick(x, ids, mode="wrap")])


@pytest.mark.parametrize("is_train", [False, True])
def test_a_graph_keeps_its_arithmetic_and_its_modes(ctx, is_train):
    x, i = TABLE, np.int32(TABLE)
    inputs = {"x": array(x), "i": array(i), "ids": array(IDS)}
    found = sym.load(str(GRAPH)).bind(ctx, inputs).forward(is_train)
    wanted = [
        *(np.float32(x > 2), np.int32(i <= 0), np.float32(x * (x - 2) != 0)),
        np.int32(i > 0) + (i > 2),
        *(np.int32(i / 2), np.int32(i / (i + 9)), np.int32(i.mean(1)), i * 2),
        *(x[[0, 1, 2]], x[[1, 1, 0]], x[[0, 1, 2], [0, 1, 3]], x[[0, 1, 2], [2, 1, 1]]),
    ]
    for each, values in zip(found, wanted, strict=True):
        assert_same(each, values)


def write_samples():
    import ml_dtypes
    from safetensors.numpy import save_file

    # Once its file is gone, a mapped weight pickles as its bytes.
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "weight.safetensors")
        save_file({"w": np.tile(TABLE, (4 * REPEATS, 1)).astype(ml_dtypes.bfloat16)}, path)
        names = {"nd": nd, "widened": nd.load(path)["w"], **operands(nd, array)}
    tall, updated, step = (
        nd.sparse.row_sparse_array((TABLE, np.arange(3) + first), (3 * REPEATS, 4))
        for first in (0, 0, 2)
    )
    names |= {"tall": tall, "updated": nd.sgd_update(updated, step, 1, out=updated)}
    pickles = {case: pickle.dumps(eval(case, names), 4) for case in CASES}
    mx.random.seed(0)
    noise = nd.random.uniform(shape=5000)
    pickles |= {"noise": pickle.dumps(noise, 4), "drawn": pickle.dumps(nd.array(noise[::500]), 4)}
    PICKLES.write_bytes(lzma.compress(pickle.dumps(pickles, 4)))
    graph().save(str(GRAPH))


if __name__ == "__main__":
    write_samples()
    write_gradient()
