"""However it is spelled, the softmax's loss over a wide layer costs as linear_cross_entropy."""

import contextlib
import functools
import signal

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd, sym
from support import MiB, array, host_only, normal, spare_budget

pytestmark = host_only  # whose arithmetic is counted

ROWS, CLASSES, DEPTH = 500, 10_000, 8  # 19 MiB of scores
ROOM = 4 * MiB
X, W, B = normal(0, ROWS, DEPTH) / 2, normal(1, CLASSES, DEPTH), normal(2, CLASSES)
LABELS = np.random.default_rng(3).integers(CLASSES, size=ROWS)
EACH_ROW = np.arange(ROWS)


@functools.cache
def exact(has_bias=True, temperature=1):
    """The losses, and the gradients of their sum."""
    scores = (X.astype("float64") @ W.T + B * has_bias) / temperature
    g = np.exp(scores)
    g /= g.sum(1, keepdims=True)
    losses = -np.log(g[EACH_ROW, LABELS])
    g[EACH_ROW, LABELS] -= 1
    g /= temperature
    return losses, g @ W, g.T @ X, g.sum(0) * has_bias


def assert_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=3e-5, atol=3e-5 * np.abs(wanted).max())


def counted(work, room):
    before = mx._core.arithmetic_done()
    with spare_budget(room):
        results = [each.asnumpy() for each in work()]
    return results, mx._core.arithmetic_done() - before


def run(loss, scores="None", room=ROOM):
    """The value and the gradients, and the work that they took."""
    x, w, b = variables = [array(each) for each in (X, W, B)]
    for each in variables:
        each.attach_grad()
    names = {"nd": nd, "np": np, "x": x, "w": w, "b": b, "y": array(LABELS), "n": CLASSES}
    names |= {"rows": EACH_ROW, "labels": LABELS}

    def work():
        with autograd.record():
            value = eval(loss, names, {"s": eval(scores, names)})
        value.backward()
        return value, x.grad, w.grad, b.grad

    return counted(work, room)


@pytest.fixture(scope="module")
def most_work():
    """With room for a few passes over the operands, but not for one over the scores."""
    return run("nd.linear_cross_entropy(x, w, y, b)")[1] + ROWS * CLASSES // 2


FULL, PICK = "nd.FullyConnected(x, w, b, n)", "-nd.pick(nd.log_softmax(s), y)"
LOSSES = [
    PICK,
    "(-s.log_softmax()).pick(y)",
    "-nd.log(nd.pick(nd.softmax(s), y))",
    "-nd.pick(nd.log(nd.softmax(s)), y)",
    "-nd.batch_take(s.log_softmax(), y)",
    "-s.log_softmax(axis=1).pick(y, axis=1, keepdims=True).reshape(-1)",
    "-s.reshape(20, -1, n).log_softmax().pick(y.reshape(20, -1)).reshape(-1)",
    "-(nd.one_hot(y, n) * s.log_softmax()).sum(axis=1)",
    "nd.sum(-s.log_softmax() * nd.one_hot(y, n), axis=-1)",
    "-(nd.one_hot(y, n) * s.softmax().log()).sum(axis=1)",
    "-s.log_softmax()[rows, labels]",
    "-s.log_softmax()[nd.arange(len(s)), y]",
    "-np.log(s.softmax()[rows, y])",
]


@pytest.mark.parametrize("loss", LOSSES)
def test_spellings_of_the_loss(loss, most_work):
    found, work = run(loss, FULL)
    assert_close(found, exact())
    assert work <= most_work


@pytest.mark.parametrize(
    ("loss", "divisor"),
    [
        ("nd.softmax_cross_entropy(s, y)", 1),
        ("-s.log_softmax().pick(y).mean()", ROWS),
        ("-(nd.one_hot(y, n) * s.log_softmax()).sum()", 1),
        ("-(nd.one_hot(y, n) * s.log_softmax()).mean()", ROWS * CLASSES),
    ],
)
def test_spellings_of_its_total(loss, divisor, most_work):
    found, work = run(loss, FULL)
    losses, *gradients = exact()
    assert_close(found, [each / divisor for each in (losses.sum(), *gradients)])
    assert work <= most_work


@pytest.mark.parametrize(
    ("scores", "has_bias", "temperature"),
    [
        ("nd.FullyConnected(x, w, num_hidden=n, no_bias=True)", False, 1),
        ("nd.FullyConnected(x, w, num_hidden=n, no_bias=True) + b", True, 1),
        ("nd.dot(x, w, transpose_b=True)", False, 1),
        ("b.reshape(1, -1) + nd.dot(x, w.T)", True, 1),
        ("x @ w.T", False, 1),
        ("x @ w.T + b", True, 1),
        ("x @ w.T - (-b)", True, 1),
        ("(w @ x.T).T + b", True, 1),
        ("x @ w.T / 0.5", False, 0.5),
        ("2 * (x @ w.T)", False, 0.5),
        ("(x @ w.T + b) / 2", True, 2),
        ("(x @ w.T + b) / nd.array([2])", True, 2),
    ],
)
def test_spellings_of_the_scores(scores, has_bias, temperature, most_work):
    found, work = run(PICK, scores)
    assert_close(found, exact(has_bias, temperature))
    assert work <= most_work


@pytest.mark.parametrize(
    "loss", ["-s.log_softmax(temperature=2).pick(y)", "-s.softmax(temperature=2).pick(y).log()"]
)
def test_the_softmax_takes_a_temperature(loss, most_work):
    found, work = run(loss, FULL)
    assert_close(found, exact(True, 2))
    assert work <= most_work


@pytest.mark.parametrize(
    "scores", ["sym.FullyConnected(x, w, b, n)", "sym.broadcast_add(sym.dot(x, w, False, True), b)"]
)
@pytest.mark.parametrize(
    ("head", "value"),
    [
        ("sym.SoftmaxOutput(s, y)", None),
        ("sym.softmax_cross_entropy(s, y)", np.sum),
        ("sym.MakeLoss(-sym.pick(sym.log_softmax(s), y))", np.asarray),
        ("sym.MakeLoss(-sym.sum(sym.one_hot(y, n) * sym.log_softmax(s), axis=1))", np.asarray),
    ],
)
def test_graphs(ctx, scores, head, value, most_work):
    names = {"sym": sym, "n": CLASSES, **{name: sym.var(name) for name in "xwby"}}
    inputs = dict(zip("xwby", map(array, (X, W, B, np.float32(LABELS))), strict=True))
    gradients = {name: nd.zeros(inputs[name].shape) for name in "xwb"}
    executor = eval(head, names, {"s": eval(scores, names)}).bind(ctx, inputs, gradients)

    def work():
        (output,) = executor.forward(is_train=True)
        executor.backward()
        return [output if value else output[0, int(LABELS[0])], *gradients.values()]

    found, done = counted(work, ROOM)
    losses, *wanted = exact()
    assert_close(found, [value(losses) if value else np.exp(-losses[0]), *wanted])
    assert done <= most_work


@contextlib.contextmanager
def work_limit(most):
    """Also interrupts the block, which might otherwise run for hours."""
    before = mx._core.arithmetic_done()

    def check(*_):
        assert mx._core.arithmetic_done() - before <= most

    handler = signal.signal(signal.SIGVTALRM, check)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    check()


@pytest.mark.parametrize(
    "loss",
    [
        "nd.square(s.softmax()).sum(axis=1)",
        "-s.tanh().log_softmax().pick(y)",
        "nd.SoftmaxOutput(s, y, smooth_alpha=0.1)[:, 0]",
    ],
)
def test_another_use_of_a_wide_softmax_is_refused_or_stays_cheap(loss):
    expected, usual = run(loss, FULL, 1000 * MiB)
    for kib in (1024, 400, 200, 150, 100, 60):
        try:
            with work_limit(4 * usual):
                found, _ = run(loss, FULL, kib << 10)
        except MemoryError:
            assert kib < 1024
        else:
            assert_close(found, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "loss",
    [
        "-nd.log_softmax(s)[rows, labels]",
        "np.log(np.sum(np.exp(s - (m := np.max(s, 1))[:, None]), 1)) + m - s[rows, labels]",
    ],
    ids=["log_softmax", "by hand"],
)
def test_a_step_through_a_deep_transposed_table_costs_a_few_products(loss, dtype):
    count, classes, depth = 600, 18_000, 512
    x, labels = array(normal(0, count, depth) / 8), LABELS[:300].repeat(2)
    w = array(normal(1, classes, depth) / 8).astype(dtype).materialize()
    w.attach_grad()
    names = {"nd": nd, "np": np, "rows": np.arange(count), "labels": labels}
    scores = np.exp(x.asnumpy() @ w.astype("float32").asnumpy().T)
    g = scores / scores.sum(1, keepdims=True)
    g[np.arange(count), labels] -= 1
    expected = w.astype("float32").asnumpy() - g.T @ x.asnumpy()
    with spare_budget(w.nbytes + 14 * MiB), work_limit(8 * count * classes * depth):
        with autograd.record():
            losses = eval(loss, names | {"s": x @ w.T})
        losses.backward()
        nd.sgd_update(w, w.grad, lr=1, out=w)
    tolerance = 1e-4 if dtype == "float32" else 2e-2
    np.testing.assert_allclose(w.astype("float32").asnumpy(), expected, atol=tolerance)
