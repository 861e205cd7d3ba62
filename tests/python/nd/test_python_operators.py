"""@, //, &, |, ^, ~ and conversions to Python's numbers, against NumPy."""

import operator

import numpy as np
import pytest

import mxpool as mx
from mxpool import nd
from support import MiB, array, assert_same, host_only, spare_budget

VALUES = np.float32([[3, -1, 2], [0, 5, 4]])


def whole(seed, shape):
    """Their products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype("float32")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (3, 2)),
        ((2, 3), (3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 4, 3), (3, 2)),
        ((3,), (2, 3, 4)),
        ((3,), (1, 3, 1)),
        ((4, 3), (2, 3, 2)),
        ((2, 4, 3), (2, 3, 2)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 0), (0, 3)),
        ((4, 3), (0, 3, 2)),
        ((0, 3), (2, 3, 2)),
    ],
)
def test_matmul(left, right):
    a, b = whole(0, left), whole(1, right)
    assert_same(array(a) @ array(b), a @ b)


def test_matmul_of_sparse_arrays():
    sparse, stack = array(VALUES).tostype("csr"), whole(0, (2, 3, 2))
    assert_same(sparse @ array(VALUES.T), VALUES @ VALUES.T)
    assert_same(array(VALUES.T) @ sparse, VALUES.T @ VALUES)
    assert_same(sparse @ array(stack), VALUES @ stack)


@pytest.mark.parametrize("shape", [(3,), (3, 2), (4, 3, 2)])
def test_matmul_has_a_gradient(shape):
    a, b = array(VALUES[0]), whole(0, shape)
    a.attach_grad()
    with mx.autograd.record():
        product = a @ array(b)
    product.backward()
    assert_same(
        a.grad, (np.eye(3, dtype="float32") @ b).swapaxes(0, b.ndim // 3).reshape(3, -1).sum(1)
    )


@host_only
def test_results_are_lazy():
    column = nd.arange(100_000).reshape(-1, 1)
    with spare_budget(8 * MiB):
        table = column @ column.T
        assert table.nbytes == 4 * 10**10
        assert (~(table // 4 > 1) | (table == 12))[3, :6].tolist() == [1, 1, 1, 0, 1, 0]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_floor_division_of_integers(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, -7, -3, -1, 0, 1, 3, 7]).astype(dtype)
    with np.errstate(all="ignore"):
        assert_same(array(values[:, None]) // array(values), values[:, None] // values)
        for number in (1, 3, limits.max, limits.min):
            assert_same(array(values) // number, values // np.array(number, dtype))
            assert_same(number // array(values), np.array(number, dtype) // values)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_of_floats(dtype):
    edges = [0, 1, -1, 0.1, -0.1, 6, -3, 60000, 1e-4, np.inf, -np.inf, np.nan]
    values = np.r_[edges, np.random.default_rng(0).normal(0, 50, 20)].astype(dtype)
    with np.errstate(all="ignore"):
        assert_same(array(values[:, None]) // array(values), values[:, None] // values)
        assert_same(array(values) // 0.1, values // 0.1)
        assert_same(1 // array(values), 1 // values)


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("ids // 0.5", "float64"),
        ("ids.astype('int8') // 0.5", "float32"),
        ("ids // float('nan')", "float64"),
        ("ids // 2**31", "int32"),
        ("a // (ids + 2)", "float32"),
        ("(a > 0) // True", "float32"),
    ],
)
def test_floor_division_of_mixed_operands(code, dtype):
    result = eval(code, {"a": array(VALUES), "ids": array(np.int32(VALUES))})
    assert_same(result, eval(code, {"a": VALUES, "ids": np.int64(VALUES)}).astype(dtype))


def test_floor_division_of_a_sparse_array():
    assert_same(array(VALUES).tostype("csr") // -2, VALUES // -2)


@pytest.mark.parametrize("function", [operator.and_, operator.or_, operator.xor])
def test_logical_operators(function):
    a, first, second = array(VALUES), VALUES > 0, VALUES[0] < 3
    expected = function(first, second)
    assert_same(function(array(first), array(second)), expected)
    mask = function(a > 0, a[0].astype("int32") < 3)
    assert_same(mask, expected)
    assert_same(~mask, ~expected)
    assert_same(~array(first), ~first)
    for truth in (True, False):
        assert_same(function(array(first), truth), function(first, truth))
        assert_same(function(np.bool_(truth), array(first)), function(truth, first))
    assert_same(a[~mask], VALUES[~expected])


def test_python_numbers_and_lists():
    a, large = array(VALUES), array([2**53 + 1])
    found = [float(a.sum()), int(a[0, 1] * 1.5), large.item(), int(large), array([True]).item()]
    assert list(map(repr, found)) == list(map(repr, [13.0, -1, 2**53 + 1, 2**53 + 1, True]))
    assert a.tolist() == a.tostype("csr").tolist() == VALUES.tolist()


def test_nbytes():
    a = array(VALUES)
    assert (a.nbytes, a.astype("int8").nbytes) == (VALUES.nbytes, VALUES.size)
    assert a.tostype("csr").nbytes == 5 * (4 + 8) + 3 * 8
    assert a.tostype("row_sparse").nbytes == VALUES.nbytes + 2 * 8


@pytest.mark.parametrize(
    "code",
    [
        "a // n[:1]",
        "n // (a + 9)",
        "a // np.float64([2])",
        "a @ n.T",
        "n.T @ a",
        "(n > 2) | (a < 0)",
    ],
)
def test_a_numpy_operand_gives_an_mxpool_array(code, ctx):
    result = eval(code, {"np": np, "a": array(VALUES), "n": VALUES})
    assert (type(result), result.context) == (nd.NDArray, ctx)
    assert_same(result, eval(code, {"np": np, "a": VALUES, "n": VALUES}))


def test_a_numpy_scalar_counts_as_a_python_number():
    assert_same(array(VALUES) // np.float64(2), VALUES // 2)


@pytest.mark.parametrize("code", ["np.array([a[0, :1], a[1, :1]])", "np.float32(a[0, :1])"])
def test_numpys_constructors_convert(code):
    result = eval(code, {"np": np, "a": array(VALUES)})
    assert type(result) is np.ndarray
    assert_same(result, eval(code, {"np": np, "a": VALUES}))


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("a @ a", ValueError, r"cannot multiply shape \(2, 3\) by shape \(2, 3\)"),
        ("a @ 2", ValueError, "at least one axis"),
        ("nd.ones((2, 1, 1)) @ nd.ones((3, 1, 1))", ValueError, "do not broadcast"),
        ("ids @ ids.T", ValueError, "floats, not int32"),
        ("ids & ids", TypeError, "& takes bool arrays"),
        ("ids & np.int32(6)", TypeError, "& takes bool arrays"),
        ("ids | np.int32([1, 2, 4])", TypeError, r"\| takes bool arrays"),
        ("(a > 0) | a", TypeError, r"\| takes bool arrays"),
        ("(a > 0) ^ 2", TypeError, "True and False"),
        ("~ids", TypeError, "~ takes bool arrays"),
        ("a == [1, 2, 3]", TypeError, "takes no list"),
        ("float(a)", ValueError, "not a scalar"),
        ("a.item()", ValueError, "not a scalar"),
    ],
)
def test_errors(code, error, words):
    with pytest.raises(error, match=words) as caught:
        eval(code, {"nd": nd, "np": np, "a": array(VALUES), "ids": array(VALUES).astype("int32")})
    assert isinstance(caught.value, mx.MXNetError)


@pytest.mark.parametrize(
    ("code", "gradient"),
    [
        ("n @ w", "n.sum(0)"),
        ("w @ n.T", "n.sum(0)"),
        ("w * n", "n.sum(0)"),
        ("np.float64(n) * w", "n.sum(0)"),
        ("n - w", "[-2, -2, -2]"),
        ("w / np.array(2)", "[0.5, 0.5, 0.5]"),
        ("w * (n > w)", "(n > [1, 2, 3]).sum(0)"),
        ("w * ((w > 1) & (n > 0))", "((n > 0) & [False, True, True]).sum(0)"),
        ("w * (w // np.float32(2))", "[0, 1, 1]"),
    ],
)
def test_numpy_operands_lose_no_gradient(code, gradient):
    w = array(np.float32([1, 2, 3]))
    w.attach_grad()
    with mx.autograd.record():
        result = eval(code, {"np": np, "operator": operator, "n": VALUES, "w": w})
    result.backward()
    assert_same(w.grad, np.float32(eval(gradient, {"n": VALUES})))


def test_a_numpy_array_cannot_take_a_recorded_one_in_place():
    w, total = array(np.float32([1, 2, 3])), np.zeros(3, "float32")
    w.attach_grad()
    with mx.autograd.record(), pytest.raises(mx.MXNetError, match=r"x = x \+ a.*gradient"):
        total += w
    assert not total.any()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("name", ["and_", "or_", "xor"])
def test_a_mask_beside_numpys_booleans(name, dtype):
    function, update = getattr(operator, name), getattr(operator, f"i{name.strip('_')}")
    for other in (VALUES[0] < 3, np.True_):
        mask, expected = array(VALUES).astype(dtype) > 0, function(VALUES > 0, other)
        assert_same(function(mask, other), expected)
        assert update(mask, other) is mask
        assert_same(~mask, ~expected)


@pytest.mark.parametrize(
    "code",
    [
        "r //= 2",
        "r //= np.float32(2)",
        "r //= a[1] + 1",
        "r @= a.T @ a",
        "m0 &= m[1]",
        "m0 ^= True",
    ],
)
def test_updates_write_through_views(code):
    def run(a):
        m = a > 0
        exec(code, {"np": np, "a": a, "r": a[:1], "m": m, "m0": m[:1]})
        return a + m * 100

    expected = run(VALUES.copy()) if "@" not in code else VALUES + (VALUES > 0) * 100
    if "@" in code:  # NumPy has @= only from version 1.25
        expected[:1] += VALUES[:1] @ VALUES.T @ VALUES - VALUES[:1]
    assert_same(run(array(VALUES)), np.float32(expected))


def test_detach_and_where_keep_bools():
    a = array(VALUES)
    for mask in ((a > 0).detach(), nd.where(a > 3, a > 1, a > 0)):
        assert_same(~mask, VALUES <= 0)


def test_formatting():
    a = array(VALUES)
    assert (f"{a.sum():.2f}", f"{a}") == ("13.00", str(a))
