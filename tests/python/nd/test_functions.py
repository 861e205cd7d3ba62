"""The elementwise functions."""

import math

import numpy as np
import pytest

import mxpool as mx
from support import array


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_power_of_two_has_the_bits_of_any_other_power(dtype):
    """An array of exponents takes the general route, which rounds unlike x * x now and then."""
    random = np.random.default_rng(0)
    ordinary = random.normal(size=20_000)
    extreme = np.ldexp(
        ordinary[:2000], random.integers(-100, 100, 2000) * np.dtype(dtype).itemsize // 4
    )
    special = [0, -0.0, np.inf, -np.inf, np.nan, 4097, 1 + 2**-12, 1e-30]
    x = mx.nd.array(np.concatenate([special, extreme, ordinary]), dtype=dtype)
    np.testing.assert_array_equal((x**2).asnumpy(), (x ** (mx.nd.ones_like(x) * 2)).asnumpy())


@pytest.mark.usefixtures("each_vector_target")
def test_gelu_keeps_its_accuracy_in_the_tails():
    x = np.float32([*np.linspace(-12.5, 8, 20_001), -1e-30, 1e-30, 3e38, -3e38, -20, np.inf])
    exact = [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()]
    actual = mx.nd.LeakyReLU(array(x), act_type="gelu").asnumpy()
    np.testing.assert_allclose(actual, exact, rtol=1e-6, atol=1e-45)
