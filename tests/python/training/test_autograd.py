"""Gradients against finite differences and arithmetic."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from support import EMULATED, array, assert_same


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def variables(*values, **options):
    arrays = [array(each) for each in values]
    for each in arrays:
        each.attach_grad(**options)
    return arrays


def check_gradients(function, *values, training=False):
    """Compares the derivative along a random direction of each input, in float64."""

    def run(arrays):
        mx._core.set_random_state(5, 0)
        return function(*arrays)

    inputs = variables(*values)
    with autograd.record(train_mode=training):
        output = run(inputs)
    weights = normal(99, *output.shape)
    output.backward(array(weights))
    for number, (value, variable) in enumerate(zip(values, inputs, strict=True)):
        step, ends = 1e-6 * normal(100 + number, *value.shape), []
        for moved in (value + step, value - step):
            shifted = [array(moved if i == number else each) for i, each in enumerate(values)]
            with autograd.pause(train_mode=training):
                ends.append((run(shifted).asnumpy() * weights).sum())
        found = (variable.grad.asnumpy() * step).sum()
        assert found == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-4, abs=1e-11), number


def ids(*values):
    return array(np.array(values))


def sparse(seed, *shape):
    return array(np.maximum(normal(seed, *shape) - 0.5, 0)).tostype("csr")


def batch_norm(x, gamma, beta, **settings):
    states = array(np.zeros(3)), array(np.ones(3))
    return nd.BatchNorm(x, gamma, beta, *states, fix_gamma=False, **settings)


UNARY = "abs exp expm1 negative relu sigmoid softsign square tanh identity flatten sum mean max min"
POSITIVE = "log log1p log2 reciprocal rsqrt sqrt"
BINARY = "add sub mul div maximum minimum"
A, B = (2, 3, 4), (3, 4)
CASES = {
    **{name: (getattr(nd, name), A) for name in UNARY.split()},
    **{name: (lambda x, name=name: getattr(nd, name)(x * x + 1), A) for name in POSITIVE.split()},
    **{name: (getattr(nd, f"broadcast_{name}"), A, (3, 1)) for name in BINARY.split()},
    **{
        kind: (lambda x, kind=kind: nd.LeakyReLU(x, act_type=kind), A)
        for kind in ("leaky", "elu", "gelu", "selu", "rrelu")
    },
    "prelu": (lambda x, slopes: nd.LeakyReLU(x, slopes, act_type="prelu"), A, (3,)),
    "softrelu": (lambda x: nd.Activation(x, act_type="softrelu"), A),
    "powers": (lambda x, y: (x * x + 1) ** y + x**3 + 2**y, B, B),
    "scalars": (lambda x: (1 - x) * 3 + 2 / (x * x + 1) + nd.maximum(x, 0.1) + x % 0.7, A),
    "modulo": (lambda x, y: x % (y * y + 0.5), B, B),
    "steps": (lambda x: x * (x > 0) + x.floor() + x.sign() + x.argmax(1, keepdims=True), B),
    "clip": (lambda x: x.clip(-0.5, 0.5), A),
    "where": (lambda x, y: nd.where(x > y, x * y, y), B, B),
    "add_n": (lambda x, y: nd.add_n(x, y, x), B, B),
    "reductions": (lambda x: x.sum((0, 2)) + x.mean((0, 2)) + x.max(0).min(1), A),
    "norms": (lambda x: x.norm(axis=1) + x.norm(ord=1, axis=1), A),
    "L2Normalization": (nd.L2Normalization, A),
    "LayerNorm": (nd.LayerNorm, A, (4,), (4,)),
    "BatchNorm": (batch_norm, A, (3,), (3,)),
    "fixed BatchNorm": (lambda *all: batch_norm(*all, use_global_stats=True), A, (3,), (3,)),
    "Dropout": (lambda x: nd.Dropout(x) + nd.Dropout(x, axes=(1,)), A),
    "softmax": (lambda x: x.softmax(axis=1) + x.log_softmax(temperature=2), A),
    "softmax with lengths": (lambda x: nd.softmax(x, ids(2, 0, 4), use_length=True), B),
    "SoftmaxActivation": (nd.SoftmaxActivation, B),
    "FullyConnected": (lambda *all: nd.FullyConnected(*all, num_hidden=5), A, (5, 12), (5,)),
    "unflattened": (lambda *all: nd.FullyConnected(*all, 5, flatten=False), A, (5, 4), (5,)),
    "dot": (nd.dot, A, (4, 2, 2)),
    "transposed dot": (lambda a, b: nd.dot(a, b, True, True), B, (5, 3)),
    "dot with itself": (lambda a: nd.dot(a, a.T), B),
    "vectors": (nd.dot, (4,), (4,)),
    "batch_dot": (lambda a, b: nd.batch_dot(nd.batch_dot(a, b, False, True), b), A, (2, 5, 4)),
    "csr dot": (lambda w: nd.dot(sparse(0, 6, 3), w * w), B),
    "transposed csr dot": (lambda w: nd.dot(sparse(0, 3, 9), w, True).tostype("default"), B),
    "dot with csr": (lambda w: nd.dot(w, sparse(0, 4, 9)), B),
    "csr layer": (lambda w, b: nd.FullyConnected(sparse(0, 5, 2000), w, b, 3), (3, 2000), (3,)),
    "Embedding": (lambda w: nd.Embedding(ids([2, 0], [2, 2]), w, 3, 4), B),
    "take": (lambda x: x.take(ids(3, 0, 3), axis=2) * x.take(ids(1), axis=1).sum(), A),
    "rows of a function": (lambda x: (x / x.norm(axis=1, keepdims=True)).take(ids(2, 0)), B),
    "pick": (lambda x: nd.pick(x, ids([0, 2, 1, 1], [2, 2, 0, 0]), axis=1), A),
    "batch_take": (lambda x: nd.batch_take(x, ids(3, 0, 1)), B),
    "gather_nd": (lambda x: nd.gather_nd(x, ids([1, 0, 1], [2, 0, 2])), A),
    "indexing": (lambda x: x[1, ::-2, 1:3] + x[:, 0, ::3] + x[[1, 1], [0, 0], :2], A),
    "slices": (lambda x: nd.slice(x, (1, 3), (3, 0), (1, -1)) * x.slice_axis(0, 0, 2)[:, 1:], B),
    "shapes": (lambda x: x.reshape(4, 6).T.expand_dims(0).squeeze().swapaxes(0, 1), A),
    "transpose": (lambda x: x.transpose((1, 2, 0)), A),
    "joins": (lambda x, y: nd.stack(nd.concat(x, y, dim=1), nd.concat(y, x, dim=1)), B, B),
    "split": (lambda x: nd.multiply(*x.split(2, axis=2)) + x.split(2, axis=2)[1], A),
    "repeats": (lambda x: x.tile((2, 1)) + x.repeat(2, axis=0) + x[:1].broadcast_to((6, 4)), B),
    "SequenceMask": (lambda x: nd.SequenceMask(x, ids(1, 2, 0), True), A),
    "topk": (
        lambda x: x.topk(axis=1, k=2, ret_typ="both")[0] + x.topk(axis=1, k=2, dtype="float64"),
        A,
    ),
    "sort": (
        lambda x: x.sort(axis=0) + x.sort(axis=None).reshape(3, 4) + x.argsort(dtype="float64"),
        B,
    ),
    "storage": (lambda x: (x.tostype("csr") * 2 + x.copy()).materialize(), B),
    "retain": (lambda x: x.tostype("row_sparse").retain(ids(0, 2)).tostype("default"), B),
    "loss": (
        lambda x, w, b: nd.linear_cross_entropy(x, w, ids(4, -1, 0), b, -1),
        *(B, (5, 4), (5,)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_operator(name):
    function, *shapes = CASES[name]
    values = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    check_gradients(function, *values, training=True)


STEPS = [
    lambda a, b: a * b,
    lambda a, b: a - b.T,
    lambda a, b: nd.tanh(nd.dot(a, b)),
    lambda a, b: nd.dot(a, b, transpose_b=True).softmax(axis=0),
    lambda a, b: a / (1 + b.square().sum(1, keepdims=True)),
    lambda a, b: a.take(ids(3, 3, 0, 1)) + b.mean(0),
    lambda a, b: nd.concat(a[:, :1], b[::-1, 1:], dim=1),
    lambda a, b: a.log_softmax() * nd.pick(b, ids(0, 3, 3, 1)),
    lambda a, b: nd.dot(sparse(1, 4, 4), a) + b.sigmoid(),
    lambda a, b: nd.maximum(a, b * 0.9 + 0.01).reshape(2, 8).T.reshape(4, 4),
]


@pytest.mark.parametrize("seed", range(8 if EMULATED else 60))
def test_random_expression_trees(seed):
    def tree(*inputs):
        rng, nodes = np.random.default_rng(seed), list(inputs)
        for _ in range(12):
            other = nodes[rng.integers(len(nodes))]
            nodes.append(STEPS[rng.integers(len(STEPS))](nodes[-1], other))
        return nodes[-1] + sum(inputs)

    check_gradients(tree, *(normal(3 * seed + i, 4, 4) for i in range(3)))


def test_repeated_ids_add_up_in_sorted_distinct_rows():
    (table,) = variables(np.zeros((6, 1), "float32"), grad_req="add", stype="row_sparse")
    for rows, sent in [([4, 1, 4], [1, 2, 3]), ([1, 5], [10, 20])]:
        with autograd.record():
            out = nd.Embedding(nd.array(rows), table, 6, 1, sparse_grad=True)
        out.backward(nd.array(sent).reshape(-1, 1))
    assert_same(table.grad.indices, np.int64([1, 4, 5]))
    assert_same(table.grad, np.float32([[0], [12], [0], [0], [4], [20]]))


def test_many_repeated_ids_match_numpy():
    rows = np.random.default_rng(0).integers(5000, size=3000) ** 2
    sent = np.random.default_rng(1).integers(9, size=(3000, 2)).astype("float32")
    table = nd.sparse.zeros("row_sparse", (10**9, 2))
    table.attach_grad()
    with autograd.record():
        out = nd.Embedding(array(rows), table, 10**9, 2)
    out.backward(array(sent))
    distinct, places = np.unique(rows, return_inverse=True)
    expected = np.zeros((len(distinct), 2), "float32")
    np.add.at(expected, places, sent)
    assert_same(table.grad.indices, distinct)
    assert_same(table.grad.data, expected)


def test_a_function_of_a_table_costs_the_rows_that_are_used():
    table = nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [7, 10**8]), shape=(10**9, 2))
    table.attach_grad()
    x = nd.sparse.csr_matrix(([2, 5], [7, 10**8], [0, 2]), shape=(1, 10**9))
    with autograd.record():
        out = nd.dot(x, nd._internal._square_sum(table, axis=1, keepdims=True))
    out.backward()
    assert_same(table.grad.indices, np.int64([7, 10**8]))
    assert_same(table.grad.data, np.float32([[4, 8], [30, 40]]))


def test_a_table_tied_to_the_output_layer():
    (table,) = variables(np.float32([[np.log(2)], [0]]))
    with autograd.record():
        loss = nd.linear_cross_entropy(nd.Embedding(ids(0), table, 2, 1), table, ids(1))
    loss.backward()
    np.testing.assert_allclose(table.grad.asnumpy(), [[0.856529], [-0.428264]], atol=1e-6)


@pytest.mark.parametrize(("labels", "first"), [([-1, -1], [0, 0]), ([1, -1], [0.5, -0.5])])
def test_ignored_labels_give_zeros(labels, first):
    (x,) = variables(np.zeros((2, 2), "float32"))
    with autograd.record():
        out = nd.SoftmaxOutput(x, nd.array(labels), use_ignore=True, normalization="valid")
    out.backward()
    assert_same(x.grad, np.float32([first, [0, 0]]))


def test_write_replaces_add_adds_and_what_is_blocked_gets_zeros():
    (a,), (b,), (c,) = (variables([1.0, 2], grad_req=each) for each in ("write", "add", "null"))
    held = a.grad
    for factor in (2, 3):
        with autograd.record():
            out = factor * (a + b + c) + a.detach()
        out.backward()
    assert (held.asnumpy().tolist(), b.grad.asnumpy().tolist(), c.grad) == ([3, 3], [5, 5], None)
    with autograd.record():
        out = nd.BlockGrad(a) * b
    out.backward()
    assert a.grad.asnumpy().tolist() == [0, 0]


def test_gradients_go_to_views_and_other_dtypes_and_devices(ctx):
    flat, (x,) = nd.zeros(4), variables(np.float16([1, 2]))
    w = nd.array([3, 4], mx.cpu())
    autograd.mark_variables([w], [flat[2:]])
    with autograd.record():
        out = x.astype("float32") * w.as_in_context(ctx)
    out.backward()
    assert_same(flat, np.float32([0, 0, 1, 2]))
    assert_same(x.grad, np.float16([3, 4]))


def test_the_tape_keeps_the_values_of_the_call_and_then_lets_go():
    (w,), x = variables(np.ones(100_000, "float32")), nd.ones(100_000) * 3
    copied = mx.storage.stats().bytes_copied_on_write
    with autograd.record():
        out = (w * w * x).sum()
    out.backward(retain_graph=True)
    (again,) = autograd.grad(out, w)
    w -= w.grad
    assert (w[0].asscalar(), again[0].asscalar()) == (-5, 6)
    assert mx.storage.stats().bytes_copied_on_write - copied <= 400_000
    with pytest.raises(mx.MXNetError, match="retain_graph"):
        out.backward()


def test_a_long_chain_and_a_sum_that_starts_from_zeros():
    (w,) = variables([1.0])
    total = nd.zeros(1, dtype="float64")
    with autograd.record():
        x = w
        for _ in range(300 if EMULATED else 30_000):
            x = x + w
        total += x
    total.backward(retain_graph=True)
    assert w.grad.asscalar() == x.asscalar()


def test_an_operator_of_ones_own():
    class Cube(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x**3

        def backward(self, sent):
            return 3 * self.saved_tensors[0] ** 2 * sent

    check_gradients(lambda x: Cube()(x * 2) + x, normal(0, 5))


def test_batch_norm_moves_its_statistics_once_a_step():
    x, gamma, beta = variables(np.float32([[1], [5]]), np.float32([1]), np.float32([0]))
    mean, variance = nd.zeros(1), nd.ones(1)
    with autograd.record():
        out = nd.BatchNorm(x, gamma, beta, mean, variance, momentum=0.5, eps=0)
    out.backward()
    assert (out.asnumpy().tolist(), mean.asscalar(), variance.asscalar()) == ([[-1], [1]], 1.5, 2.5)


def test_a_lazy_dropout_has_the_same_values_at_every_read():
    dropped = nd.Dropout(nd.ones((1, 1)).broadcast_to((300, 1000)), p=0.25, mode="always")
    values = dropped.asnumpy()
    assert_same(dropped[7:200:3, ::-5], values[7:200:3, ::-5])
    assert set(np.unique(values)) == {0, np.float32(4 / 3)}
    assert abs((values == 0).mean() - 0.25) < 0.005
    assert_same(nd.Dropout(nd.ones(5)), np.ones(5, "float32"))


def write_in_place(x):
    y = x * 2
    y += 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nd.ones(2) * 2, "no head was recorded"),
        (write_in_place, "write in place has no gradient"),
        (lambda x: x.tostype("csr").data, "the data of a sparse array has no gradient"),
        (nd.SoftmaxOutput, "needs its label"),
        (lambda x: nd.SoftmaxOutput(x, ids(0, 2)), "SoftmaxOutput.* 2"),
        (lambda x: nd.LinearRegressionOutput(x, ids(0, 2)), "needs 4 labels"),
        (lambda x: nd.linear_cross_entropy(x, x, ids(0, -1)), "linear_cross_entropy.* -1"),
        (lambda x: x.astype("int32").attach_grad(), "only floats"),
    ],
)
def test_errors_name_the_cause(function, message):
    def run():
        with autograd.record():
            out = function(*variables(np.ones((2, 2), "float32")))
        out.backward()

    with pytest.raises(mx.MXNetError, match=message):
        run()
    assert not autograd.is_recording()
