import numpy as np
import pytest

import mxpool as mx
from support import array, assert_same, normal


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((300, 1030), 0), ((3, 70, 5, 9), 1), ((3, 1, 2000), 1)]
)
def test_a_softmax_along_any_axis_has_the_bits_of_one_along_the_last(name, shape, axis):
    values, function = normal(0, *shape), getattr(mx.nd, name)
    expected = np.moveaxis(
        function(array(np.moveaxis(values, axis, -1).copy())).asnumpy(), -1, axis
    )
    result = function(array(values), axis=axis)
    assert_same(result[::-2, ..., 3:], expected[::-2, ..., 3:])
    assert_same(result.take(array([2, 0, 2])), expected[[2, 0, 2]])
    assert_same(result, expected)
