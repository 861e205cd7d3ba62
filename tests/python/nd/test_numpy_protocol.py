"""NumPy's ufuncs and functions on mxpool arrays, and NumPy arrays beside them."""

import gc
import operator
import pickle
import re

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from mxpool.nd._numpy_functions import SERVED
from support import (
    ON_GPU,
    WIDTH,
    MiB,
    array,
    assert_same,
    host_only,
    huge_lookup,
    huge_value,
    spare_budget,
)

VALUES = np.float32([[3, -1, 2], [0, 5, 4]])
EDGES = np.float32([[0.5, -1.5, 2.5, 0], [np.inf, -np.inf, np.nan, 7]])
# `a` is an mxpool array or NumPy's, and `n` is always NumPy's.
CALLS = """
    sum(a); sum(a, 1); sum(a, axis=(0, -1), keepdims=True); sum(a=a, dtype='float64', out=None)
    sum(a > 0); sum(a.astype('int8') * 20); sum(a[:0], 0)
    mean(a); mean(a=a, axis=-1); mean(a, 0, np.float64); mean(a.astype('int32'), keepdims=True)
    max(a); max(a, 1, keepdims=True); max(a > 0, axis=0); amax(a, axis=(0,))
    min(a); min(a, axis=-2); min(a.astype('int64'), 1); amin(a, None)
    count_nonzero(a); count_nonzero(a > 2, axis=1, keepdims=True)
    any(a); any(a > 4, 1); any(a[:0]); all(a); all(a, axis=0, keepdims=True); all(a[:0])
    argmax(a); argmax(a=a, axis=1); argmax(a, keepdims=True); argmax(a > 0, 1)
    argmin(a); argmin(a, -2, keepdims=True)
    sort(a); sort(a, 0); sort(a, axis=None); sort(a.astype('int32'), kind='stable')
    argsort(a); argsort(a, axis=None); argsort(a > 0, 1, 'stable')
    partition(a, [0, 1]); partition(a, -1, 0); partition(a, range(6), None, 'introselect')
    argpartition(a, kth=1); argpartition(a, 0, axis=0); argpartition(a[:, :0], 3)
    zeros_like(a); zeros_like(a, 'int32'); ones_like(a > 0); ones_like(a, dtype=bool)
    var(a); var(a, 1, ddof=1); var(a.astype('int64'), keepdims=True); std(a); std(a, axis=0, ddof=1)
    transpose(a); transpose(a[None], (2, 0, 1)); transpose(a, axes=None); transpose(a[0])
    swapaxes(a[None], 0, -1); swapaxes(a, axis1=1, axis2=0)
    moveaxis(a[None], 0, 2); moveaxis(a[None], [0, 1], [-1, 0])
    reshape(a, -1); reshape(a, (3, 2), 'C'); reshape(a[:0], (3, 0))
    squeeze(a=a[None, :1]); squeeze(a[None, :1], 1); squeeze(a[:1, :1])
    expand_dims(a, -1); expand_dims(a, axis=(0, 2))
    linalg.norm(a); linalg.norm(a, axis=1, keepdims=True); linalg.norm(a, 1, 0)
    linalg.norm(x=a[0], ord=2); linalg.norm(a.astype('int32'))
    dot(a, a.T); dot(n, a.T); dot(a[0], n[1]); dot(a[None], a[0]); dot(a[:, 0], n)
    where(a > 0, a, 0); where(n > 0, -1.5, a); where(a, n, n[0]); where(a > 0, True, n > 2)
    clip(a, 0, 3); clip(a, None, n[0]); clip(a, a_min=1, a_max=None); clip(n, a[1], 4.5)
    concatenate([a, n]); concatenate((n, a[:, :1]), -1); concatenate([a, a[0]], axis=None)
    stack([a, n]); stack((n, a, a), axis=-1); stack([a > 0, a])
    broadcast_to(a, (2, 2, 3)); broadcast_to(a[:, :1], shape=(2, 4))
    tile(a, 2); tile(a, (2, 1, 2)); tile(a[0], reps=[2, 1])
    repeat(a, 2); repeat(a, 3, -1); repeat(a, repeats=np.int64(2), axis=0); repeat(a, 0, 1)
    take(a, [4, -1]); take(a, [[2], [0]], 1); take(a, a[0].astype('int64'))
    take(a, np.int16([1, 1]), axis=-2)
"""
CALLS = [each.strip() for each in re.split("[;\n]", CALLS.strip())]


def run(call, a):
    return eval(call, {"np": np, "a": a, "n": VALUES})


def assert_like_numpy(actual, expected):
    assert isinstance(actual, nd.NDArray)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.float64(actual.asnumpy()), np.float64(expected), 1e-6)


@pytest.mark.parametrize("name", [*filter(None, mx._core.ufuncs)])
def test_ufuncs(name):
    ufunc, other = getattr(np, name), np.float32([2, -1.5, 3, 0.5])
    whole = np.int64([[4, 7, 1]])
    cases = [(array(EDGES),), (array(np.float64(EDGES)),), (array(whole),)]
    if ufunc.nin == 2:
        a = array(EDGES)
        cases = [(a, array(other)), (a, other), (other, a[:1] + 1), (a, 2), (2.5, array(other))]
        cases += [(a, np.float64(other)), (a, np.float32(2)), (array(whole), [1, 2, 3])]
        cases += [(array(other), 0)]
    for operands in cases:
        plain = [each.asnumpy() if isinstance(each, nd.NDArray) else each for each in operands]
        # On integers, these two have PyTorch's dtypes.
        with np.errstate(all="ignore"):
            expected = {"reciprocal": lambda x: 1 / x, "rint": np.round}.get(name, ufunc)(*plain)
        assert_like_numpy(ufunc(*operands), expected)


@pytest.mark.parametrize("call", CALLS)
def test_functions(call):
    assert_like_numpy(run(f"np.{call}", array(VALUES)), np.asarray(run(f"np.{call}", VALUES)))


def test_every_served_function_has_a_case():
    assert {operator.attrgetter(call.split("(")[0])(np) for call in CALLS} == set(SERVED)


@pytest.mark.parametrize(
    "code",
    ["a + n[0]", "n - a", "n.T @ a", "np.float32(2) * a", "n > a[0]", "(n > 0) & (a < 4)"],
)
def test_operators_beside_numpy_give_an_mxpool_array(code):
    assert_like_numpy(run(code, array(VALUES)), run(code, VALUES))


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "imod", "ifloordiv"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_an_update_by_a_numpy_array_writes_in_place(name, dtype):
    update, other = getattr(operator, name), np.array([4, 0, 2, 0, 1], dtype)[::2]
    a = array(VALUES)
    row = a[1]
    assert update(a, other) is a
    assert_like_numpy(row, update(VALUES.copy(), other)[1])


def test_out_may_be_an_array_of_either_kind():
    a, n = array(VALUES), VALUES.copy()
    assert np.multiply(a, 2, out=a) is a
    assert_same(a, 2 * VALUES)
    n += a
    assert type(n) is np.ndarray
    assert_same(n, 3 * VALUES)


def test_a_numpy_operand_is_read_at_the_call():
    bias = np.float32([1, 2, 3])
    result = array(VALUES) + bias
    bias[:] = 0
    assert_same(result, VALUES + np.float32([1, 2, 3]))


def test_like_gives_an_mxpool_array(ctx):
    for make in (np.ones, np.zeros, np.arange, np.eye):
        result = make(3, like=nd.ones(1))
        assert (type(result), result.context) == (nd.NDArray, ctx)
        assert_same(result, make(3))


@pytest.mark.parametrize(
    "code",
    [
        "a + bias",
        "bias - a",
        "np.maximum(a, bias)",
        "np.sqrt(a)",
        "np.where(a > 5, a, bias)",
        "np.clip(a, 4, 6)",
        "np.stack([a, -a])[1]",
    ],
)
def test_wide_results_stay_lazy(code):
    scores, bias = huge_lookup(), np.arange(WIDTH, dtype=np.float32) % 7
    with spare_budget(48 * MiB), spare_budget(48 * MiB, mx.cpu()):
        result = eval(code, {"np": np, "a": scores, "bias": bias})
        assert (result.shape, result.is_lazy) == (scores.shape, True)
        corner = result[:4, :8].asnumpy()
    part = huge_value(np.arange(4)[:, None], np.arange(8))
    assert_same(corner, eval(code, {"np": np, "a": part, "bias": bias[:8]}))


@pytest.mark.parametrize(
    ("code", "gradient"),
    [
        ("a.sum() + np.sum(a * a)", "1 + 2 * n"),
        ("np.mean(np.square(a))", "n / 3"),
        ("np.exp(a)", "np.exp(n)"),
        ("n * a", "n"),
        ("np.dot(a, n[0])", "n[[0, 0]]"),
        ("np.linalg.norm(a)", "n / np.linalg.norm(n)"),
        ("np.var(a)", "(n - n.mean()) / 3"),
        ("np.std(a)", "(n - n.mean()) / 6 / n.std()"),
        ("np.max(a)", "n == 5"),
        ("np.where(n > 0, a, 0)", "n > 0"),
        ("np.clip(a, 1, 4.5)", "(n > 1) & (n < 4.5)"),
        ("np.concatenate([a, n, a])", "2 + 0 * n"),
        ("np.take(a, [4, 4])", "2 * (n == 5)"),
        ("np.sort(a)[:, 0]", "n <= 0"),
        ("np.partition(a, 1)[:, 2]", "(n == 3) | (n == 5)"),
        ("np.tile(np.repeat(np.reshape(np.transpose(a), -1), 2), 3)", "6 + 0 * n"),
        ("a * np.cumsum(a.detach(), 1)", "n.cumsum(1)"),
        ("a * np.isin(a, [3, 5])", "(n == 3) | (n == 5)"),
    ],
)
def test_gradients(code, gradient):
    a = array(VALUES)
    a.attach_grad()
    with autograd.record():
        loss = run(code, a)
    loss.backward()
    np.testing.assert_allclose(a.grad.asnumpy(), np.float32(run(gradient, None)), 1e-5, 1e-6)


def wide_scores():
    """A product that is just wide enough for a lazy sort, and its operands. It is full of ties."""
    rng = np.random.default_rng(0)
    q, x = (np.float32(rng.integers(-9, 10, (rows, 4))) for rows in (260, 16_400))
    return q @ array(x).T, q, x


def run_stably(code, s):
    """Where NumPy leaves the order open, mxpool has that of a stable sort."""
    argsort = lambda a, kth=None: np.argsort(a, kind="stable")  # noqa: E731
    sort = lambda a, kth=None: np.sort(a)  # noqa: E731
    names = {"argsort": argsort, "argpartition": argsort, "sort": sort, "partition": sort}
    return eval(code.removeprefix("np."), names | {"s": s})


@pytest.mark.parametrize(
    "code",
    [
        "np.argsort(-s)[:, :10]",
        "np.argsort(s)[:, -10:]",
        "np.argsort(s)[:, ::-1][:, :10]",
        "np.sort(s)[:, :5]",
        "np.argpartition(-s, 10)[:, :10]",
        "np.argpartition(s, -10)[:, -10:]",
        "np.partition(s, 4)[:, 4]",
    ],
)
def test_an_end_of_a_wide_sort_is_a_fused_search(code):
    s, q, x = wide_scores()
    before = mx._core.arithmetic_done()
    with spare_budget(8 * MiB):
        found = eval(code, {"np": np, "s": s}).asnumpy()
    # A plain product has 4 steps for a score, and a GPU does not fuse rows this short.
    assert mx._core.arithmetic_done() - before < s.size * (6 if ON_GPU else 1)
    assert_same(found[::37], run_stably(code, q[::37] @ x.T))


@pytest.mark.parametrize("code", ["np.sort(s)", "np.argsort(s)"])
def test_a_wide_sort_is_lazy_and_so_is_its_pickle(code):
    s, q, x = wide_scores()
    with spare_budget(8 * MiB):
        result = eval(code, {"np": np, "s": s})
        pickled = pickle.dumps(result)
        assert len(pickled) < 2 * x.nbytes
        for each in (result, pickle.loads(pickled)):
            assert (each.shape, each.is_lazy) == (s.shape, True)
            assert_same(each[::-100], run_stably(code, q[::-100] @ x.T))
            assert_same(each[[7, 3], 8000:8100], run_stably(code, q[[7, 3]] @ x.T)[:, 8000:8100])


@host_only  # the emulator is slow to sort this much
def test_all_of_a_wide_sort_is_read_in_less_than_its_size():
    s, q, x = wide_scores()
    with spare_budget(8 * MiB):
        assert_same(np.sort(s), np.sort(q @ x.T))


@host_only
def test_a_wide_sort_keeps_its_gradient():
    _, q, x = wide_scores()
    q, x = np.float64(q[:130]), np.float64(x)  # as many bytes, in half the elements
    queries, weights = array(q), np.float64([1, 2, 4])
    queries.attach_grad()
    with autograd.record():
        loss = np.sort(queries @ array(x).T)[:, :3] * weights
    loss.backward()
    best = run_stably("np.argsort(s)[:, :3]", q[::37] @ x.T)
    assert_same(queries.grad[::37], weights @ x[best])


@pytest.mark.parametrize("function", [np.partition, np.argpartition])
@pytest.mark.parametrize(
    ("kth", "error"), [(3, ValueError), ([0, -4], ValueError), (1.0, TypeError)]
)
def test_a_partition_refuses_the_places_that_numpy_does(function, kth, error):
    for a in (VALUES, array(VALUES)):
        with pytest.raises(error):
            function(a, kth)


LACKING = [
    "np.asarray(a)",
    "np.array(a, 'float64')",
    "np.cumsum(a, axis=1)",
    "np.median(a=a)",
    "np.sin(a)",
    "np.add(a, 1, dtype='float64')",
    "np.vstack([a, a])",
    "np.einsum('ij->j', a)",
    "np.sum(a, initial=1)",
    "np.reshape(a, -1, order='F')",
    "np.linalg.norm(a, 1)",
]


# NumPy never releases the operand of a reduce that raises, so only this test has one.
@pytest.mark.parametrize("code", [*LACKING, "np.add.reduce(a)"])
def test_a_function_that_mxpool_lacks_converts(code):
    result = run(code, array(VALUES))
    assert isinstance(result, np.ndarray | np.generic)
    assert_same(result, run(code, VALUES))


@pytest.mark.parametrize(
    "code", [*LACKING, "n.copy().__iadd__(a)", "np.copyto(n.copy(), a)", "np.sum([a, a])"]
)
def test_a_conversion_drops_no_gradient(code):
    a = array(VALUES)
    a.attach_grad()
    with autograd.record():
        with pytest.raises(mx.MXNetError, match=r"gradient.*detach"):
            run(code, a * 2)
        assert_same((a * 2).asnumpy(), VALUES * 2)


@pytest.mark.parametrize("code", LACKING)
def test_a_conversion_stays_inside_the_budget(code):
    a = nd.ones((2048, 1)) * nd.ones((1, 1024))
    with spare_budget(2 * MiB, mx.cpu()):
        with pytest.raises(MemoryError, match=r"budget.*asnumpy"):
            run(code, a)
        assert (np.shape(a), np.ndim(a), np.size(a)) == ((2048, 1024), 2, 2**21)
        assert_same(run(code, a[:2]), run(code, np.ones((2, 1024), np.float32)))


def test_a_conversion_lets_go_of_its_operand(ctx):
    before = mx.storage.stats(ctx).in_use
    gc.disable()
    try:
        np.cumsum(array(VALUES))
        assert mx.storage.stats(ctx).in_use <= before
    finally:
        gc.enable()


def test_asnumpy_converts_beyond_the_budget():
    a = nd.ones((2048, 1)) * nd.ones((1, 1024))
    with spare_budget(2 * MiB, mx.cpu()):
        assert a.asnumpy().sum() == 2**21


@pytest.mark.parametrize(
    "code",
    ["np.copyto(a, 0)", "np.sin(n, out=a)", "np.add.at(a, 0, 1)", "np.cumsum(n, 1, None, a)"],
)
def test_a_write_is_never_lost_in_a_copy(code):
    with pytest.raises(TypeError):
        run(code, array(VALUES))


def test_from_numpy_makes_its_source_read_only():
    source = VALUES.copy()
    copied = nd.from_numpy(source, zero_copy=False)
    source[0] = 7
    shared = nd.from_numpy(source)
    with pytest.raises(ValueError, match="read-only"):
        source[1] = 7
    assert_same(copied, VALUES)
    assert_same(shared, np.float32([[7, 7, 7], VALUES[1]]))


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_scipy_matrix_multiplies_an_array(shape):
    matrix = pytest.importorskip("scipy.sparse").csr_matrix(np.triu(np.ones((3, 3))))
    np.testing.assert_array_equal(matrix @ nd.ones(shape), matrix @ np.ones(shape))
