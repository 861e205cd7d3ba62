"""A csr product reads a stored operand in place, and gathers a lazy one. The bits are the same."""

import numpy as np
import pytest

import mxpool as mx

nd = mx.nd


@pytest.mark.usefixtures("each_vector_target")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_width_of_the_kernel(dtype):
    rng = np.random.default_rng(0)
    dense = (rng.standard_normal((9, 5000)) * (rng.random((9, 5000)) < 0.01)).astype(dtype)
    dense[[0, 4, 8]] = 0
    csr = nd.array(dense, dtype=dtype).tostype("csr")
    for width in [1, 3, 4, 7, 9, 16, 17, 33, 70]:
        right = nd.array(rng.standard_normal((5000, width)), dtype=dtype)
        expected = np.zeros((9, width), dtype)
        for row, column in zip(*dense.nonzero(), strict=True):
            expected[row] += dense[row, column] * right[int(column)].asnumpy()
        for operand in (right, right * 1):
            np.testing.assert_array_equal(nd.dot(csr, operand).asnumpy(), expected)
        # The lazy dense form adds in the dense product's chains.
        in_chains = nd.dot(nd.array(dense, dtype=dtype), right).asnumpy()
        np.testing.assert_array_equal(nd.dot(csr.tostype("default"), right).asnumpy(), in_chains)


def test_a_transpose_that_threads_share():
    rng = np.random.default_rng(0)
    dense = np.float32(rng.integers(1, 9, (1500, 1500)) * (rng.random((1500, 1500)) < 0.03))
    dense[:, 7] = 1
    right = np.float32(rng.integers(9, size=(1500, 3)))
    found = nd.dot(nd.array(dense).tostype("csr"), nd.array(right), transpose_a=True)
    np.testing.assert_array_equal(found.asnumpy(), dense.T @ right)
