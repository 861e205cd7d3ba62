"""The accuracy that docs/arrays.md states, against float64."""

import numpy as np
import pytest

import mxpool as mx
from support import array


def exact_logs(x):
    shifted = x.astype("float64") - x.max(1, keepdims=True)
    others = np.exp(shifted)
    others[np.arange(len(x)), x.argmax(1)] = 0
    return shifted - np.log1p(others.sum(1, keepdims=True))


@pytest.mark.parametrize("columns", [2, 3, 31, 256, 700, 40_000])
@pytest.mark.parametrize("spread", [0.1, 3, 10, 30])
def test_softmax_and_its_logarithm(columns, spread):
    rng = np.random.default_rng(columns)
    x = (rng.standard_normal((max(20_000 // columns, 3), columns)) * spread + 7).astype("float32")
    x[0, :2] = x[0].max()  # a tie
    logs = exact_logs(x)
    np.testing.assert_allclose(mx.nd.softmax(array(x)).asnumpy(), np.exp(logs), 3e-6, 1.2e-38)
    np.testing.assert_allclose(mx.nd.log_softmax(array(x)).asnumpy(), logs, 3e-6, 1e-18)


def test_a_confident_head_keeps_its_digits_through_topk_and_pick():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((20_000, 32)).astype("float32")
    scores = mx.nd.dot(array(table[:8]), array(table), transpose_b=True)
    logs = exact_logs(scores.asnumpy())
    assert logs.max() > -1e-4
    best = mx.nd.topk(mx.nd.log_softmax(scores), k=1, ret_typ="value")
    own = mx.nd.pick(mx.nd.log_softmax(scores), array(np.arange(8)))
    np.testing.assert_allclose(best.asnumpy()[:, 0], logs.max(1), 3e-6, 1e-18)
    np.testing.assert_allclose(own.asnumpy(), logs.diagonal(), 3e-6, 1e-18)


def test_a_certain_class_has_a_logarithm_of_zero():
    x = array(np.float32([[5, -np.inf, -np.inf]]))
    assert mx.nd.log_softmax(x).asnumpy().tolist() == [[0, -np.inf, -np.inf]]
    assert mx.nd.softmax(x).asnumpy().tolist() == [[1, 0, 0]]
