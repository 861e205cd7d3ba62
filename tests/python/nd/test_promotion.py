"""Mixed dtypes promote as in PyTorch, but for the departures that `Reference` spells out."""

import operator
import random

import numpy as np
import pytest

import support
from mxpool import autograd, nd
from support import EMULATED, array, assert_same

DTYPES = [*support.DTYPES, "bfloat16"]
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
SHAPES = [(2, 3), (2, 3), (3,), (2, 1), ()]
NUMBERS = [True, 1, 2, 3, -2, 0.5, 2.0, -1.5, np.int8(2), np.int64(3), np.float32(2.5), np.True_]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "maximum", "minimum"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
REAL_FUNCTIONS = ["log2", "log1p", "exp", "sqrt", "tanh", "sigmoid", "reciprocal"]
EXACT_FUNCTIONS = ["abs", "negative", "square", "sign", "floor", "relu"]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def dtype_of(a):
    return getattr(a.dtype, "__name__", str(a.dtype)).removeprefix("torch.")


def values_of(a):
    """NumPy has no bfloat16 of its own."""
    return (a.astype("float32") if dtype_of(a) == "bfloat16" else a).asnumpy()


class Reference:
    """PyTorch, on operands that are cast first where mxpool departs from it."""

    def __init__(self, torch):
        self.torch = torch

    def of(self, a):
        if not isinstance(a, nd.NDArray):
            a = a.item() if isinstance(a, np.generic) else a
            return int(a) if isinstance(a, bool) else a
        return self.torch.tensor(values_of(a)).to(getattr(self.torch, dtype_of(a)))

    def as_float(self, dtype):
        """PyTorch would take float32 for all integers."""
        if dtype.is_floating_point:
            return dtype
        return self.torch.float64 if dtype.itemsize >= 4 else self.torch.float32

    def common(self, a, b):
        arrays = [each for each in (a, b) if self.torch.is_tensor(each)]
        if len(arrays) == 1 and (float in (type(a), type(b)) or dtype_of(arrays[0]) == "bool"):
            return self.as_float(arrays[0].dtype)
        dtype = self.torch.result_type(a, b)
        return self.torch.int32 if dtype == self.torch.int16 else dtype  # mxpool has no int16

    def cast(self, dtype, *operands):
        return [self.torch.as_tensor(each).to(dtype) for each in operands]

    def arithmetic(self, name, a, b):
        dtype = self.common(a, b)
        is_inverse = name == "pow" and type(b) is int and b < 0
        is_sum_of_masks = dtype == self.torch.bool and name not in ("mul", "maximum", "minimum")
        if name == "truediv" or is_inverse or is_sum_of_masks:
            dtype = self.as_float(dtype)
        a, b = self.cast(dtype, a, b)
        if name in ("floordiv", "mod") and not b.all():
            return None  # PyTorch raises or gives NaN, where MXNet gives 0
        if name == "pow" and not dtype.is_floating_point and ((b < 0) | (b > 8)).any():
            return None
        return (getattr(operator, name, None) or getattr(self.torch, name))(a, b)

    def comparison(self, name, a, b):
        """Integers compare by value, where PyTorch would first wrap one to fit the other."""
        dtype = self.common(a, b)
        dtype = dtype if dtype.is_floating_point else self.torch.int64
        return getattr(operator, name)(*self.cast(dtype, a, b))

    def function(self, name, a):
        is_real = name in REAL_FUNCTIONS or a.dtype == self.torch.bool
        return getattr(self.torch, name)(a.to(self.as_float(a.dtype)) if is_real else a)

    def reduction(self, name, a, axis):
        if name in ("max", "min"):
            return getattr(a, "a" + name)(axis, keepdim=True)
        if name == "mean":
            return a.to(self.as_float(a.dtype)).mean(axis, keepdim=True)
        # Only a sum of bools widens.
        return a.sum(axis, keepdim=True, dtype=None if a.dtype == self.torch.bool else a.dtype)


def random_array(rng, dtype, shape):
    choices = {"bool": [0, 1], "uint8": [0, 1, 2, 3, 7]}.get(dtype, [-5, -1, 0, 1, 2, 3, 7])
    choices = choices + [-0.25, 1.5] * (dtype in TOLERANCE)
    values = np.float32(rng.choices(choices, k=int(np.prod(shape))))
    return array(values.reshape(shape)).astype(dtype).materialize()


def random_step(rng, pool, reference):
    """Gives a description, a call of mxpool, and PyTorch's result."""
    of, kind = reference.of, rng.choice("aaaaaccwfr")
    a, b = pool[-1 if rng.random() < 0.5 else rng.randrange(len(pool))], rng.choice(pool)
    if kind == "f":
        name = rng.choice(REAL_FUNCTIONS + EXACT_FUNCTIONS)
        return (name, a), lambda: getattr(nd, name)(a), reference.function(name, of(a))
    if kind == "r":
        name, axis = rng.choice(["sum", "mean", "max", "min"]), rng.randrange(a.ndim or 1)
        expected = reference.reduction(name, of(a), axis) if a.ndim else None
        return (name, a, axis), lambda: getattr(a, name)(axis=axis, keepdims=True), expected
    if rng.random() < 0.4:
        b = rng.choice([each for each in NUMBERS if each >= 0 or dtype_of(a) != "uint8"])
    a, b = rng.sample([a, b], 2)
    if kind == "w" and bool not in (type(a), type(b)) and np.bool_ not in (type(a), type(b)):
        mask = rng.choice(pool) > 0
        choices = reference.cast(reference.common(of(a), of(b)), of(a), of(b))
        expected = reference.torch.where(of(mask), *choices)
        return ("where", mask, a, b), lambda: np.where(mask, a, b), expected
    name = rng.choice(COMPARISONS if kind == "c" else ARITHMETIC)
    call = getattr(operator, name, None) or getattr(nd, name)
    rule = reference.comparison if kind == "c" else reference.arithmetic
    return (name, a, b), lambda: call(a, b), rule(name, of(a), of(b))


def assert_like_torch(actual, expected, note=""):
    assert (dtype_of(actual), actual.shape) == (dtype_of(expected), expected.shape), note
    if (tolerance := TOLERANCE.get(dtype_of(actual))) is None:
        np.testing.assert_array_equal(actual.asnumpy(), expected.numpy(), note)
    else:
        values = values_of(actual), expected.double().numpy()
        np.testing.assert_allclose(*values, tolerance, tolerance, err_msg=note)


@pytest.mark.parametrize("seed", range(6 if EMULATED else 40))
def test_random_programs(seed, torch):
    rng, reference, compared = random.Random(seed), Reference(torch), 0
    pool = [random_array(rng, dtype, rng.choice(SHAPES)) for dtype in DTYPES]
    for _ in range(50):
        step, call, expected = random_step(rng, pool, reference)
        if expected is None:
            continue
        result, compared = call(), compared + 1
        note = [reference.of(x) if isinstance(x, nd.NDArray) else x for x in step]
        assert_like_torch(result, expected, str([getattr(x, "dtype", x) for x in note]))
        # Small values keep overflow, and sums that cancel, out of later steps.
        if (expected.double().abs() < 100).all():
            pool.append(result)
    assert compared > 30


@pytest.mark.parametrize("left", DTYPES)
def test_every_pair_of_dtypes(left, torch):
    for right in DTYPES:
        a, b = nd.array([0, 1, 5]).astype(left), nd.array([[1], [3]]).astype(right)
        x, y = map(Reference(torch).of, (a, b))
        y = y.int() if {left, right} == {"int8", "uint8"} else y
        assert_like_torch(a * b, x * y, right)
        assert_like_torch(a < b, x < y, right)
        assert_like_torch(nd.where(a > 0, a, a.astype(right)), x.where(x > 0, x.to(y.dtype)), right)
        assert_like_torch(nd.concat(a, b[:, 0], dim=0), torch.cat([x, y[:, 0]]), right)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("rank < 20", np.array([True, True, False, True])),
        ("(rank < 20).mean()", np.float32([0.75])),
        ("(rank < 20).sum()", np.int64([3])),
        ("rank.mean()", np.float64([10.25])),
        ("1 / (rank + 1)", 1 / np.float64([1, 4, 32, 8])),
        ("rank / 2", np.float64([0, 1.5, 15.5, 3.5])),
        ("rank.astype('uint8') / 2", np.float32([0, 1.5, 15.5, 3.5])),
        ("rank.astype('int32') * 0.5", np.float64([0, 1.5, 15.5, 3.5])),
        ("rank.clip(0.5, 9)", np.float64([0.5, 3, 9, 7])),
        ("rank >= 3.5", np.array([False, False, True, True])),
        ("rank // 2", np.int64([0, 1, 15, 3])),
        ("-rank // 2", np.int64([0, -2, -16, -4])),
        ("100 // (rank + 1)", np.int64([100, 25, 3, 12])),
        ("rank + 2**53", np.int64([0, 3, 31, 7]) + 2**53),
        ("(rank + 2**53) // 1", np.int64([0, 3, 31, 7]) + 2**53),
        ("rank + 2**53 == 2**53 + 1", np.zeros(4, bool)),
        ("rank.astype('uint8') < 256", np.ones(4, bool)),
        ("rank.astype('uint8') > -1", np.ones(4, bool)),
        ("1 - mask", np.float32([0, 0, 1, 0])),
        ("mask + mask", np.float32([2, 2, 0, 2])),
        ("mask - ~mask", np.float32([1, 1, -1, 1])),
        ("mask * rank", np.int64([0, 3, 0, 7])),
        ("mask & (rank > 0) | (rank == 31) ^ True", np.array([True, True, False, True])),
        ("nd.logical_and(rank, rank - 3)", np.array([False, False, True, True])),
    ],
)
def test_what_users_write(code, expected):
    rank = array(np.int64([0, 3, 31, 7]))
    assert_same(eval(code, {"nd": nd, "rank": rank, "mask": rank < 20}), expected)


def test_functions_of_int64_have_float64s_precision():
    rank = np.int64([1, 3, 2**40 + 1])
    np.testing.assert_allclose((array(rank) ** -1).asnumpy(), 1 / rank, 1e-13)
    np.testing.assert_allclose(nd.log2(array(rank)).asnumpy(), np.log2(rank), 1e-14)


@pytest.mark.parametrize("left", list(TOLERANCE))
@pytest.mark.parametrize("right", DTYPES)
def test_a_gradient_has_its_variables_dtype(left, right, torch):
    def loss(library, a, b):
        return (library.where(a * b > 1, a * b, a - 2 * a * b) + a / (b + 1)).sum()

    ours = nd.array([[1, 2, -3], [0.5, 4, 2]]).astype(left), nd.array([1, 0, 3]).astype(right)
    theirs = [Reference(torch).of(each) for each in ours]
    variables = list(zip(ours, theirs, strict=True))[: 1 + (right in TOLERANCE)]
    for a, x in variables:
        a.attach_grad()
        x.requires_grad_()
    with autograd.record():
        total = loss(nd, *ours)
    total.backward()
    loss(torch, *theirs).backward()
    for a, x in variables:
        assert_like_torch(a.grad, x.grad)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int32", "bool"])
def test_sparse_operands(stype, dtype, torch):
    reference = Reference(torch)
    a = nd.array([[0, 3, 1], [0, 0, 0], [2, 0, 7]]).astype(dtype).tostype(stype)
    b = nd.array([[1, 0, 2.5], [0, 4, 0], [0, 0, 0]])
    for other in (2, 0.5, a, b, b.tostype(stype), b.astype("int64").tostype(stype)):
        x, y = reference.of(a), reference.of(other)
        for name in ("add", "sub", "mul", "truediv", "gt", "eq"):
            rule = reference.comparison if name in COMPARISONS else reference.arithmetic
            assert_like_torch(getattr(operator, name)(a, other), rule(name, x, y), name)
    assert_like_torch(nd.sqrt(a), reference.function("sqrt", x))
    for name in ("sum", "mean"):
        assert_like_torch(getattr(a, name)(axis=1, keepdims=True), reference.reduction(name, x, 1))
    assert {each.stype for each in (a * 0.5, a / 2, a + b.tostype(stype))} == {stype}


@pytest.mark.parametrize(
    "code",
    [
        "ids /= 2",
        "ids *= 0.5",
        "ids //= 1.5",
        "ids += nd.ones(3)",
        "ids -= np.full(3, 1.5)",
        "ids[1:] /= 2",
        "np.sqrt(ids, out=ids)",
        "mask += mask",
        "mask *= 2",
        "mask -= ids",
        "ids &= 1",
        "mask |= ids",
        "~ids",
    ],
)
def test_an_update_that_would_lose_something_changes_nothing(code):
    ids, mask = array(np.int32([1, 2, 3])), nd.array([True, False, True])
    with pytest.raises(TypeError):
        exec(code, {"nd": nd, "np": np, "ids": ids, "mask": mask})
    assert_same(ids, np.int32([1, 2, 3]))
    assert_same(mask, [True, False, True])


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        ("int32", "a //= 2"),
        ("int32", "a += make(np.int64([1, 2, 3]))"),
        ("int8", "a *= a > 1"),
        ("float16", "a /= make(np.float64([1, 2, 4]))"),
        ("float32", "a %= make(np.int64([2, 2, 2]))"),
        ("bool", "a ^= make(np.array([True, False, True]))"),
    ],
)
def test_an_update_keeps_its_dtype_and_reaches_views(dtype, code):
    expected = np.array([[0, 2, 5]], dtype)
    whole = array(expected)
    exec(code, {"np": np, "a": whole[0], "make": array})
    exec(code, {"np": np, "a": expected[0], "make": np.asarray})
    assert_same(whole, expected)
