"""Each way of writing a wide head: its route, and results with the bits of the stored scores'."""

import pickle
import re
import types

import numpy as np
import pytest

import mxpool as mx
from support import ON_GPU, MiB, array, assert_same, assert_same_bits, normal, spare_budget

nd = mx.nd
DEPTH, K = 8, 2
# A GPU fuses only rows that are long beside k, and its emulator is too slow for many of those.
ROWS, COLUMNS = (8, 10_900) if ON_GPU else (24, 5000)
SEARCHERS = ["topk", "argmax"] if ON_GPU else ["topk", "argmax", "max"]


def model(users=None, items=None, bias=None):
    users = array(normal(0, ROWS, DEPTH) if users is None else users)
    items = array(normal(1, COLUMNS, DEPTH) if items is None else items)
    bias = array(normal(2, COLUMNS) if bias is None else bias)
    return types.SimpleNamespace(
        nd=nd,
        s=nd.dot(users, items, transpose_b=True),
        layer=nd.FullyConnected(users, items, bias, num_hidden=COLUMNS),
        users=users,
        items=items,
        b=bias,
        positive=array(np.abs(normal(3, ROWS, 1)) + np.float32(0.5)),
        signed=array(normal(4, ROWS, 1)),
        rows=array(np.arange(ROWS) ** 2 % ROWS),
        columns=array(np.random.default_rng(5).permutation(COLUMNS)[:-50]),
    )


def head(code, given=None):
    return eval(code, dict(vars(given or model())))


def route(scores, consumer="topk"):
    """Whether the sweep is fused, what it reads, and the steps applied to the best alone."""
    line = re.search(rf"^{consumer}.*", scores.explain(k=K), re.MULTILINE)[0]
    steps = re.search(r"then (.*) of the best", line)
    return "fused" in line, re.search(r"%\d+ \((\w+)\)", line)[1], steps[1] if steps else ""


def check_consumers(scores):
    stored = array(scores.asnumpy())
    items = np.arange(np.prod(scores.shape[:-1], dtype=int)).reshape(scores.shape[:-1] or 1) * 37
    for consume in (
        lambda x: nd.topk(x, k=K, ret_typ="both"),
        lambda x: nd.topk(x, k=K, ret_typ="both", is_ascend=True),
        lambda x: [nd.argmax(x, axis=-1), nd.min(x, axis=-1)],
        lambda x: [nd.rank(x, array(items)), nd.pick(x, array(items))],
    ):
        for actual, expected in zip(consume(scores), consume(stored), strict=True):
            assert_same_bits(actual, expected)


FUSED = {
    "s": "",
    "layer": "",
    "s + b": "",
    "b + s": "",
    "s - b": "",
    "b[3:] + s[:, 3:]": "",
    "(s.reshape(2, -1, 0, reverse=True) + b)[::-1]": "",
    "layer[:, 1:-1]": "",
    "layer[rows]": "",
    "nd.take(layer, columns, axis=1)": "",
    "nd.dot(items, users.T).T": "",
    "nd.dot(items, users.T.copy()).T[:, 1:] + b[1:]": "",
    "nd.dot(2 * users, items.T) - (items**2).sum(1)": "",
    "nd.dot(users / 2, items.T) + b": "",
    "-(s - b)": "negative",
    "s / 0.07": "divide",
    "20 * (b + s)": "multiply",
    "-layer": "negative",
    "1 - s / -3": "divide, subtract",
    "(layer / 2)[:, 7:]": "divide",
    "s / positive": "divide",
    "s * signed": "multiply",
    "signed + layer": "add",
    "(signed - layer)[rows][:, 2:]": "subtract",
    "nd.sigmoid(layer) - 0.5": "sigmoid, subtract",
    "nd.exp(nd.tanh(s / 9)).reshape(-1, 4, s.shape[1])": "divide, tanh, exp",
    "nd.softmax(layer)": "softmax",
    "nd.log_softmax(b + s)": "log_softmax",
    "nd.softmax(layer[:, 100:])": "softmax",
    "nd.softmax(layer)[:, 1:]": "softmax",
    "nd.softmax(layer)[::-1, 300:-270] * 100": "softmax, multiply",
    "-nd.log_softmax(s)[rows]": "log_softmax, negative",
}


@pytest.mark.parametrize(("code", "steps"), FUSED.items(), ids=list(FUSED))
def test_fused_heads(code, steps):
    scores = head(code)
    for consumer in SEARCHERS:
        assert route(scores, consumer) == (True, "product", steps)
    check_consumers(scores)


@pytest.mark.parametrize(
    ("code", "scaling"),
    [("nd.softmax(layer, temperature=0.3)", "divide"), ("nd.softmax(s * -2.5)[:, 9:]", "multiply")],
)
def test_a_temperature(code, scaling, each_vector_target):
    scores = head(code)
    fused = (True, "product", f"{scaling}, softmax")
    assert route(scores) == ((False, "map", "softmax") if ON_GPU else fused)
    check_consumers(scores)


@pytest.mark.parametrize(
    ("code", "source", "steps"),
    [
        ("layer + b", "map", ""),
        ("s * b", "map", ""),
        ("nd.square(s)", "map", ""),
        ("s * 0", "map", ""),
        ("nd.softmax(layer + b)[:, 5:]", "map", "softmax"),
        ("nd.softmax(s)[:, ::2]", "slice", ""),
        ("nd.sigmoid(s.materialize())", "stored", "sigmoid"),
    ],
)
def test_heads_that_are_read_in_tiles(code, source, steps):
    scores = head(code)
    assert route(scores) == (False, source, steps)
    check_consumers(scores)


def test_a_bias_after_a_deep_product_keeps_its_rounding():
    given = model(normal(0, ROWS, 300), normal(1, COLUMNS, 300))
    scores = head("b + s", given)
    assert route(scores) == (False, "map", "")
    assert_same_bits(scores, given.s.asnumpy() + given.b.asnumpy())


def test_one_row_and_joined_batches():
    given = model(normal(0, 1, DEPTH))
    for scores in (head("(b + s)[0] / 2", given), head("nd.sigmoid(layer)[3]")):
        assert route(scores)[:2] == (True, "product")
        check_consumers(scores)
    joined = nd.NDArray(mx._core.join_rows([head("s / 2")._handle, head("b + s")._handle]))
    assert joined.explain(k=K).count(f"topk(k={K}): one fused sweep") == 2
    check_consumers(joined)


def test_a_logarithm_may_give_nan_so_argmax_reads_everything():
    scores = head("nd.log(layer)")
    assert route(scores) == (True, "product", "log")
    assert route(scores, "argmax") == (False, "map", "")
    check_consumers(scores)


def awkward(kind):
    users, items, bias = normal(0, ROWS, DEPTH), normal(1, COLUMNS, DEPTH), normal(2, COLUMNS)
    if kind == "ties":
        users, items, bias = np.round(users), np.sign(items), np.zeros_like(bias)
        users[2] = 0
    elif kind == "neighbours":  # which a step merges
        users[:] = np.eye(DEPTH)[0]
        items[:, 0], bias[:] = 1.9 + np.arange(COLUMNS) % 40 * 2.0**-23, 0
    elif kind == "nan in the table":
        items[[4000, 77], 3] = np.nan
    elif kind == "nan in the bias":
        bias[COLUMNS - 1] = np.nan
    elif kind == "nan in a row":
        users[5, 0] = np.nan
    elif kind == "infinities":
        items[300, 1], users[4, 1] = np.inf, 0
    elif kind == "masked":
        bias[4:] = -np.inf
    elif kind == "zeros of both signs":
        users, items, bias = users * np.float32(1e-30), items * np.float32(1e-30), -0.0 * bias**2
    return model(users, items, bias)


@pytest.mark.parametrize(
    "kind",
    [
        *("ties", "neighbours", "nan in the table", "nan in the bias", "nan in a row"),
        *("infinities", "masked", "zeros of both signs"),
    ],
)
def test_awkward_scores(kind):
    given = awkward(kind)
    codes = ["layer", "layer / -1.7 + 3", "nd.softmax(layer, temperature=3)[:, 1:]"]
    for code in (
        codes if ON_GPU else [*codes, "nd.sigmoid(layer) - 0.87", "nd.relu(layer) * signed"]
    ):
        check_consumers(head(code, given))


def test_exclusions_count_columns_of_the_head():
    scores = head("nd.softmax(layer)[:, 3:] / 2")
    values = scores.asnumpy()
    order = np.argsort(-values, 1, kind="stable")
    best = nd.topk(scores, k=K, dtype="int64", exclude=order[:, [0, 2]].tolist())
    assert_same(best, order[:, [1, 3]])


def test_a_wide_reduction_stays_lazy_and_can_be_sliced_pickled_and_squeezed():
    users, items = normal(0, 40 if ON_GPU else 300, 32), normal(1, 30_000, 32)
    scores = nd.dot(array(users), array(items), transpose_b=True) / 3
    values = scores.asnumpy()
    best = nd.argmax(scores, axis=1, dtype="int64")
    assert best.is_lazy
    assert "extreme(" in best.explain()
    assert_same(best[::-3], values.argmax(1)[::-3])
    assert_same(best[[3, 3]], values.argmax(1)[[3, 3]])
    assert_same(pickle.loads(pickle.dumps(best)), values.argmax(1))
    with spare_budget(2 * MiB if ON_GPU else 96 << 10):
        assert_same(best, values.argmax(1))
    assert_same(nd.max(scores), values.max().reshape(1))


def test_random_heads():
    steps = [
        *("x / 0.3", "x * -2", "2 - x", "x + 1e3", "nd.sigmoid(x)", "nd.exp(x)", "nd.tanh(x)"),
        *("nd.relu(x)", "nd.floor(x)", "nd.sqrt(x)", "nd.softmax(x)", "nd.log_softmax(x)"),
        *("x[:, 130:]", "x[:, ::-1]", "x[::-1]", "x[rows]", "x * signed"),
        *("signed - x", "x + b[: x.shape[1]]", "x - nd.max(x, axis=1, keepdims=True)"),
    ]
    given = model()
    for seed in range(4 if ON_GPU else 150):
        rng = np.random.default_rng(seed)
        given.x = given.s
        for step in rng.choice(steps, rng.integers(1, 6)):
            given.x = head(step, given)
        try:
            check_consumers(given.x)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{given.x.explain()}") from error


def test_explain_computes_nothing_and_checks_k():
    scores = head("nd.softmax(layer)[2:]")
    before = mx.storage.stats().num_allocs
    assert "rewritten" in scores.explain()
    assert "of scratch" in scores.explain()
    assert mx.storage.stats().num_allocs == before
    assert "stored(): float32 (0, 3)" in nd.zeros((0, 3)).explain()
    with pytest.raises(ValueError, match="k must be positive"):
        scores.explain(k=0)


def arithmetic(read):
    before = mx._core.arithmetic_done()
    read().asnumpy()
    return mx._core.arithmetic_done() - before


@pytest.mark.parametrize("code", ["b + s", "nd.sigmoid(s / 2)[:, 1:]", "nd.softmax(layer[:, 1:])"])
def test_the_route_that_is_shown_is_taken(code):
    """The counter sees the scores that are written to memory, and not those of a fused kernel."""
    scores = head(code)
    whole = arithmetic(lambda: scores)
    assert arithmetic(lambda: nd.topk(scores, k=K)) < whole / 20
    assert arithmetic(lambda: nd.argmax(scores, axis=1)) < whole / 4
    assert "max" not in SEARCHERS or arithmetic(lambda: nd.max(scores, axis=1)) < whole / 4


@pytest.mark.parametrize("shape", [(40, 30_000)] if ON_GPU else [(40, 30_000), (3, 400_000)])
def test_a_softmax_down_the_columns_sums_each_once(shape):
    values = normal(0, *shape)
    down, along = nd.softmax(array(values), axis=0), nd.softmax(array(values.T.copy()))
    assert arithmetic(lambda: down) <= 5 * values.size
    assert_same_bits(down, along.asnumpy().T)
