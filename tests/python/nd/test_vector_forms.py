"""The CPU's vector forms of libm's functions, beside NumPy's in a wider dtype."""

import numpy as np
import pytest
import scipy.special

import mxpool as mx
from support import array, assert_same, host_only

pytestmark = [host_only, pytest.mark.usefixtures("each_vector_target")]
nd = mx.nd
SPECIAL = [
    0,
    -0.0,
    1,
    -1,
    2,
    -2,
    3,
    0.5,
    88.5,
    -100,
    709,
    -740,
    1e-42,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]
PEERS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "tanh": np.tanh,
    "erf": lambda x: scipy.special.erf(x.astype("float64")),
}


def operands(dtype):
    rng = np.random.default_rng(0)
    spread = rng.standard_normal(20_000) * 2.0 ** rng.integers(-40, 12, 20_000)
    return np.concatenate([SPECIAL, rng.uniform(-5, 5, 20_000), spread]).astype(dtype)


def assert_within(ulps, actual, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        is_plain = np.isfinite(rounded) & (rounded != 0)
        errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    assert errors[is_plain].max() <= ulps
    assert_same(actual[~is_plain], rounded[~is_plain])
    assert_same(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]))


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy(dtype, name):
    values, function = operands(dtype), getattr(nd, name)
    actual = function(array(values)).asnumpy()
    with np.errstate(all="ignore"):
        assert_within(4, actual, PEERS[name](values.astype(np.longdouble)))
    assert_same(function(array(values[3:50])), actual[3:50])  # in other lanes


def test_powers_of_floats_are_rounded_once():
    a = operands("float32")[::3]
    a = np.concatenate([np.float32(SPECIAL), a])[:, None]
    b = np.float32([*SPECIAL, 1.5, -0.3, 5, -3, 2**24 + 2])
    with np.errstate(all="ignore"):
        exact = a.astype("float64") ** b.astype("float64")
    actual = (array(a) ** array(b)).asnumpy()
    assert_within(0.51, actual, exact)
    assert_same(array(a) ** 3, actual[:, b == 3])


def test_whole_logarithms_are_exact():
    assert_same(
        nd.log2(array(np.exp2(np.arange(-149, 128)).astype("f4"))), np.arange(-149, 128, dtype="f4")
    )
    assert_same(nd.log10(array((10.0 ** np.arange(11)).astype("f4"))), np.arange(11, dtype="f4"))
