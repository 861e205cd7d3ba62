"""bfloat16 is a dtype like the others. Expected values are NumPy's, rounded by ml_dtypes."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from optimizer_cases import DENSE_OPTIMIZERS, OPTIMIZERS
from support import ON_GPU, array, assert_same, normal, run_python

BF16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
STEP = 2.0**-7  # between 1 and the next value
EVERY = np.arange(1 << 16, dtype=np.uint16).view(BF16)
X, Y, W = (normal(seed, rows, 40).astype(BF16) for seed, rows in enumerate([6, 6, 300]))
IDS = np.int32([3, 0, 5, 3, 1, 2])


def wide(values):
    values = values.asnumpy() if isinstance(values, nd.NDArray) else np.asarray(values)
    return values.astype("float32").astype("float64")


def assert_rounded(found, exact, steps=0, atol=0):
    """`found` is bfloat16, and within that many steps of the rounded `exact`."""
    assert found.dtype == BF16
    wanted = wide(np.asarray(exact, "float32").astype(BF16))
    assert found.shape == (wanted.shape or (1,))
    np.testing.assert_allclose(wide(found), wanted, rtol=steps * STEP, atol=atol)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def run(case, library, convert):
    names = {"x": convert(X), "y": convert(Y), "w": convert(W), "softmax": softmax}
    return eval(case, {"np": np, "nd": nd, "f": library, "ids": IDS, **names})


@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_value_widens_and_every_tie_rounds_to_even(each_vector_target):
    assert_same(array(EVERY).astype("float32"), EVERY.astype("float32"))
    low = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])[:, None]
    singles = (EVERY.view("uint16").astype("uint32") << 16 | low).view("float32")
    found, is_nan = array(singles).astype("bfloat16").asnumpy(), np.isnan(singles)
    assert_same(np.isnan(found), is_nan)
    assert_same(found.view("uint16")[~is_nan], singles[~is_nan].astype(BF16).view("uint16"))


@pytest.mark.parametrize(
    ("dtype", "values", "rounded"),
    [
        ("float64", [1 + STEP / 2, 1 + 1.5 * STEP, 1e-60], [1, 1 + 2 * STEP, 0]),
        ("float64", [1e300, -3.4e38, -np.inf, np.nan], [np.inf, -np.inf, -np.inf, np.nan]),
        ("int64", [257, 259, -259, 2**63 - 1, -(2**63)], [256, 260, -260, 2.0**63, -(2.0**63)]),
        # Just above a tie, which rounding to float32 first would lose.
        ("float64", [1 + STEP / 2 + 2.0**-40], [1 + STEP]),
        ("int64", [2**40 + 2**32 + 1], [2**40 + 2**33]),
        ("int32", [257, 2**31 - 1], [256, 2**31]),
        ("float16", [65504, 2.0**-24], [65536, 2.0**-24]),
        ("uint8", [255], [255]),
        ("bool", [True, False], [1, 0]),
    ],
)
def test_from_other_dtypes(dtype, values, rounded):
    values = np.array(values, dtype)
    assert_rounded(array(values).astype("bfloat16"), rounded)
    assert_rounded(nd.array(values, dtype=BF16), rounded)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "int32", "int8", "bool"])
def test_to_other_dtypes(dtype):
    values = np.float32([0, 0.5, -2.75, 100.5])
    assert_same(nd.array(values, dtype="bfloat16").astype(dtype), values.astype(dtype))


def test_creation():
    assert_rounded(nd.zeros(2, dtype="bfloat16") + nd.ones(2, dtype=BF16), [1, 1])
    assert_rounded(nd.full(2, 0.1, dtype="bfloat16"), [0.1, 0.1])
    assert_rounded(nd.arange(600, dtype="bfloat16"), np.arange(600))
    assert_rounded(nd.one_hot(array(IDS), 6, dtype="bfloat16"), np.eye(6)[IDS])
    drawn = nd.random.normal(shape=5000, dtype="bfloat16")
    assert drawn.dtype == BF16
    np.testing.assert_allclose([wide(drawn).mean(), wide(drawn).std()], [0, 1], atol=0.1)


EXACT = [
    *(f"x {sign} {other}" for sign in "+-*/" for other in ("y", "y[0]", "3")),
    *("-x", "abs(x)", "f.floor(x)", "f.sign(x)", "f.square(x)", "f.sqrt(abs(x))", "x.clip(-1, 1)"),
    *("f.maximum(x, y)", "f.where(x > y, x, y)", "x * (y > 0)", "w.max(axis=0)", "w.min()"),
    *("f.sort(w, axis=0)", "f.take(w, ids, axis=0)", "f.take(w, ids, axis=1)", "x.T", "w[ids]"),
    *("w[::-3, 1:]", "x[ids, ids]", "x[x > 0]", "f.concatenate([x, w])"),
]
CLOSE = [
    *(f"f.{name}(abs(x))" for name in ("exp", "expm1", "log", "log1p", "tanh")),
    *("abs(x) ** y", "x * 0.1", "x % y", "w.sum(axis=0)", "w.sum()", "w.mean(axis=1)", "x @ w.T"),
]
NAMED = {
    "nd.sigmoid(x)": "1 / (1 + np.exp(-x))",
    "nd.softmax(w.T)": "softmax(w.T)",
    "nd.log_softmax(x)": "np.log(softmax(x))",
    "nd.norm(w, axis=1)": "np.linalg.norm(w, axis=1)",
    "nd.FullyConnected(x, w, w[:, 0], 300)": "x @ w.T + w[:, 0]",
    "nd.batch_dot(x.reshape(2, 3, 40), y.reshape(2, 40, 3))": (
        "x.reshape(2, 3, 40) @ y.reshape(2, 40, 3)"
    ),
    "nd.Embedding(ids, w, 300, 40)": "w[ids]",
    "nd.pick(x, ids)": "x[np.arange(6), ids]",
    "nd.topk(x @ w.T, k=5, ret_typ='value')": "-np.sort(-x @ w.T)[:, :5]",
    "nd.linear_cross_entropy(x, w, ids)": "-np.log(softmax(x @ w.T))[np.arange(6), ids]",
    "nd.dot(x.tostype('csr'), w.T)": "x @ w.T",
    "nd.dot(x.tostype('csr'), y, transpose_a=True)": "x.T @ y",
    "x.tostype('csr').sum(axis=0)": "x.sum(0)",
    "x.tostype('csr')[1:3] * 2": "x[1:3] * 2",
    "x.tostype('row_sparse') + y.tostype('row_sparse')": "x + y",
    "nd.Embedding(ids, w.tostype('row_sparse'), 300, 40)": "w[ids]",
    "nd.sparse.retain(x.tostype('row_sparse'), ids[4:]).data": "x[ids[4:]]",
}


@pytest.mark.parametrize("case", [*EXACT, *CLOSE, *NAMED])
def test_functions(case):
    exact = run(NAMED.get(case, case), np, wide)
    # Tensor cores truncate their sums, which shows where terms cancel.
    atol = 1e-4 if ON_GPU and ("@" in NAMED.get(case, case)) else 0
    assert_rounded(run(case, nd, array), exact, steps=case not in EXACT, atol=atol)


def test_sums_are_not_kept_in_bfloat16():
    ones = nd.ones((1, 5000), dtype="bfloat16")  # which would stop growing at 256
    assert_rounded(ones.sum(), 5000)
    assert_rounded(ones @ ones.T, [[5000]])
    assert_rounded(ones.softmax(), np.full((1, 5000), 1 / 5000))


def test_order():
    order = np.argsort(-wide(W.T), kind="stable")
    assert_same(nd.topk(array(W.T), k=50, dtype="int64"), order[:, :50])
    assert_same(nd.argsort(array(W.T), is_ascend=False, dtype="int64"), order)
    assert_same(array(W.T).argmax(axis=1, dtype="int64"), order[:, 0])
    with pytest.raises(ValueError, match="bfloat16 holds indices only up to 256"):
        nd.argmax(array(W), axis=0)
    assert_same(array(X) < array(Y), X < Y)


@pytest.mark.parametrize(
    ("other", "result"),
    [("float16", "float32"), ("float32", "float32"), ("float64", "float64"), ("int64", BF16)],
)
def test_promotion_is_pytorchs(other, result):
    found = nd.array([1.5], dtype="bfloat16") + nd.array([2], dtype=other)
    assert (found.dtype, found.tolist()) == (np.dtype(result), [3.5])


def test_assignment():
    found, wanted = array(X), X.copy()
    for each, y in [(found, array(Y)), (wanted, Y)]:
        each[0] = 0.1
        each[1:, ::2] = y[1:, 1::2]
        each[[4, 2]] = normal(5, 2, 40)
        each[each < -1] = 7
        each += y
        each[3] *= 3
    assert_rounded(found, wanted)


@pytest.mark.parametrize(
    ("case", "gradient"),
    [
        ("x * y", "y"),
        ("nd.tanh(x)", "1 - np.tanh(x) ** 2"),
        ("x.astype('float32') ** 2", "2 * x"),
        ("x @ w.T", "np.tile(w.sum(0), (6, 1))"),
        ("nd.log_softmax(x).pick(ids)", "np.eye(40)[ids] - softmax(x)"),
        ("x.max(axis=1)", "x == x.max(1, keepdims=True)"),
        ("x[np.zeros(1000, 'int32')]", "np.eye(6)[:, :1] * np.full(40, 1000)"),
        ("nd.Embedding(ids, x, 6, 40, sparse_grad=True)", "np.bincount(ids)[:, None] + 0 * x"),
    ],
)
def test_gradients(case, gradient):
    x = array(X)
    x.attach_grad(stype="row_sparse" if "sparse" in case else None)
    with autograd.record():
        result = run(case, nd, lambda values: x if values is X else array(values))
    result.backward()
    assert_rounded(x.grad, run(gradient, np, wide), steps=2, atol=STEP)


@pytest.mark.parametrize("multi_precision", [False, True])
@pytest.mark.parametrize(
    ("key", "stype"),
    [
        *((key, "row_sparse") for key in OPTIMIZERS),
        *((key, "default") for key in OPTIMIZERS | DENSE_OPTIMIZERS),
    ],
)
def test_optimizers_follow_float32(key, stype, multi_precision):
    """Whose steps are compared with MXNet's elsewhere."""
    name, settings = (OPTIMIZERS | DENSE_OPTIMIZERS)[key]
    settings = settings | {"learning_rate": 0.25, "multi_precision": multi_precision}
    weights = [array(X), array(X.astype("float32"))]
    for weight in weights:
        update = mx.optimizer.get_updater(mx.optimizer.create(name, **settings))
        for rows in np.split(W[:18], 3):
            update(0, array(rows).astype(weight.dtype).tostype(stype), weight)
    assert_rounded(weights[0], weights[1].asnumpy(), *(() if multi_precision else (2, 2 * STEP)))


@pytest.mark.parametrize(("multi_precision", "end"), [(False, 1), (True, 1 - 2 * STEP)])
def test_only_a_master_copy_keeps_small_steps(multi_precision, end):
    weight = nd.ones(3, dtype="bfloat16")
    sgd = mx.optimizer.SGD(learning_rate=STEP / 8, multi_precision=multi_precision)
    update = mx.optimizer.get_updater(sgd)
    for _ in range(16):
        update(0, nd.ones(3, dtype="bfloat16"), weight)
    assert_rounded(weight, [end] * 3)


def test_a_module_trains_and_saves(ctx, tmp_path):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, no_bias=True, name="fc")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=ctx)
    batches = mx.io.NDArrayIter(array(X), IDS, 6)
    start = {"fc_weight": array(Y) / 8}
    module.fit(batches, num_epoch=1, arg_params=start, optimizer_params={"learning_rate": 1})
    x, w = wide(X), wide(Y) / 8
    trained = module.get_params()[0]["fc_weight"]
    assert_rounded(trained, w - (softmax(x @ w.T) - np.eye(6)[IDS]).T @ x / 6, 2, STEP)
    assert_rounded(module.predict(batches), softmax(x @ wide(trained).T), 4, STEP)
    module.save_checkpoint(str(tmp_path / "m"), 1, save_optimizer_states=True)
    saved = nd.load(tmp_path / "m-0001.params", keep_dtype=True)
    assert_rounded(saved["arg:fc_weight"], wide(trained))


def test_without_ml_dtypes():
    printed = run_python("""
        import pickle, sys
        assert "ml_dtypes" not in sys.modules
        sys.modules["ml_dtypes"] = None
        a = pickle.loads(pickle.dumps(mx.nd.array([1.5, 257], ctx, "bfloat16")))
        print(repr(a.dtype), a.tolist(), float(a[0]), (a * 2).astype("float32").asnumpy().tolist())
        print(a)
        try:
            a.asnumpy()
        except Exception as error:
            print(error)
    """)
    first, *text, error = printed.splitlines()
    assert first == "'bfloat16' [1.5, 256.0] 1.5 [3.0, 512.0]"
    assert str(np.float32([1.5, 256])) in text
    assert "ml_dtypes" in error


def test_printing():
    a = nd.array([1.5, 257], dtype="bfloat16")
    assert repr(a).split()[:3] == repr(a.astype("float32")).split()[:3]
    assert (a.tolist(), a[0].asscalar(), int(a[1])) == ([1.5, 256], 1.5, 256)


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
@pytest.mark.parametrize("mmap", [False, True])
def test_params_and_pickles(tmp_path, stype, mmap):
    values = np.tile(W, (4, 1))  # large enough to be mapped
    nd.save(tmp_path / "a", array(values).tostype(stype))
    assert_same(nd.load(tmp_path / "a", mmap)[0], values.astype("float32"))
    (kept,) = nd.load(tmp_path / "a", mmap, keep_dtype=True)
    assert kept.stype == stype
    assert_rounded(kept, values)
    assert_rounded(pickle.loads(pickle.dumps(kept * 3)), wide(values) * 3)


@pytest.mark.parametrize("values", [X, np.tile(W, (4, 1))], ids=["small", "mapped"])
def test_safetensors(tmp_path, values):
    pytest.importorskip("safetensors.numpy").save_file({"w": values}, tmp_path / "a.safetensors")
    assert_same(nd.load(tmp_path / "a.safetensors")["w"], values.astype("float32"))
    assert_rounded(nd.load(tmp_path / "a.safetensors", keep_dtype=True)["w"], values)


def test_dlpack():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(wide(X)).bfloat16()
    assert_rounded(nd.from_dlpack(tensor), X)
    assert_rounded(nd.array(tensor.T, dtype="bfloat16"), X.T)
    on_host = (array(X) * 3).as_in_context(mx.cpu())
    back = torch.from_dlpack(on_host)
    assert back.dtype == torch.bfloat16
    assert torch.equal(back, tensor * 3)


@pytest.mark.parametrize("convert", [array, np.asarray])
def test_search(convert):
    exact = wide(X) @ wide(W).T
    best = np.argsort(-exact)[:, :5]
    queries, items = convert(X), convert(W)
    for scores, ids in (mx.search.topk(queries, items, 5), mx.search.Index(items).topk(queries, 5)):
        assert_same(ids, best)
        np.testing.assert_allclose(scores, np.take_along_axis(exact, best, 1), rtol=1e-5)
