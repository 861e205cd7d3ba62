"""pick, batch_take and paired indexing."""

import pickle

import numpy as np
import pytest

import mxpool as mx
from support import DTYPES, array, assert_same, assert_same_bits, normal

nd = mx.nd


def picked(values, index, axis=-1):
    return np.take_along_axis(values, np.expand_dims(index, axis), axis).squeeze(axis)


def lazy_scores(rows, columns, depth=6):
    return nd.dot(array(normal(0, rows, depth)), array(normal(1, columns, depth)), transpose_b=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_axis_and_dtype(dtype):
    values = np.random.default_rng(0).integers(0, 100, (3, 1100, 5)).astype(dtype)
    for axis in range(3):
        shape = np.delete(values.shape, axis)
        index = np.random.default_rng(axis).integers(0, values.shape[axis], shape)
        assert_same(nd.pick(array(values), array(index), axis=axis), picked(values, index, axis))


def test_modes_and_shapes():
    values = nd.arange(6).reshape(3, 2)
    assert nd.pick(values, nd.array([0, 5, -1]), mode="clip").tolist() == [0, 3, 4]
    assert nd.pick(values, nd.array([[0], [5], [-1]]), mode="wrap").asnumpy().tolist() == [0, 3, 5]
    assert values.pick(nd.array([0.7, 1, 1]), keepdims=True).tolist() == [[0], [3], [5]]
    assert nd.batch_take(values, array([[0], [5], [-1]]), mode="clip").tolist() == [[0], [3], [4]]
    assert nd.pick(values.tostype("csr"), nd.array([1, 0, 1])).asnumpy().tolist() == [1, 2, 5]
    assert nd.pick(nd.zeros((0, 4)), nd.zeros((0,))).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: nd.pick(a, nd.zeros(2)), r"index has shape \(2,\)"),
        (lambda a: nd.pick(a, nd.zeros(3), axis=2), "axis 2"),
        (lambda a: nd.pick(a, nd.zeros(3), mode="nearest"), "mode.*nearest"),
        (lambda a: nd.pick(a, nd.full(3, np.nan)), "NaN"),
        (lambda a: nd.pick(a[:, :0], nd.zeros(3)), "length 0"),
        (lambda a: nd.batch_take(a, nd.zeros(2)), "one index for each"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(nd.ones((3, 2)))


@pytest.mark.parametrize("function", [nd.pick, nd.batch_take])
@pytest.mark.parametrize("options", [{}, {"mode": "raise"}])
@pytest.mark.parametrize("bad", [-1, 2])
def test_an_index_out_of_range_raises(function, options, bad):
    with pytest.raises(IndexError, match=f"id {bad} at position 1 .* limit is 2"):
        function(nd.ones((3, 2)), array([1, bad, 0]), **options)


@pytest.mark.parametrize("columns", [100, 9000])
def test_paired_indexing_has_the_bits_of_the_whole(columns):
    rng = np.random.default_rng(0)
    scores = lazy_scores(70, columns)
    labels = rng.integers(0, columns, (70, 3))
    for array_ in (
        scores,
        -nd.log_softmax(scores / 2),
        nd.softmax(scores, axis=0),
        scores - nd.max(scores, axis=1, keepdims=True),
        (scores * array(normal(2, columns))).astype("float16"),
    ):
        values = array_.asnumpy()
        for key in (
            np.s_[np.arange(70), labels[:, 0]],
            np.s_[rng.integers(0, 70, (70, 1)), labels],
        ):
            assert_same_bits(array_[key], values[key])
        assert_same_bits(nd.pick(array_, array(labels[:, 1])), picked(values, labels[:, 1]))
    cube = nd.log_softmax(scores).reshape(7, 10, -1)
    key = np.s_[[6, 0, 3], [1, 9, 1], [5, 99, 0]]
    assert_same_bits(cube[key], cube.asnumpy()[key])


def test_chosen_log_probabilities_need_only_the_sums_of_the_softmax():
    log_p = nd.log_softmax(lazy_scores(64, 9000, 16))
    labels = np.arange(64) * 101
    expected = picked(log_p.asnumpy(), labels)
    pairs = np.stack([np.arange(64), labels])
    for chosen in (
        log_p[tuple(pairs)],
        nd.gather_nd(log_p, array(pairs)),
        log_p.pick(array(labels)),
    ):
        text = chosen.explain()
        assert "softmax_sums(" in text
        assert "normalise(" in text
        assert "= softmax(" not in text
        assert_same_bits(chosen[::-2], expected[::-2])
        assert_same_bits(pickle.loads(pickle.dumps(chosen)), expected)


def test_a_write_after_the_call_does_not_show():
    values, index = nd.ones((9000, 2)), nd.zeros(9000)
    result = nd.pick(values, index)
    values[:, 0], index[:] = 5, 1
    assert_same(result, np.ones(9000, np.float32))


@pytest.mark.parametrize("labels_a_row", [1, 5])
def test_chosen_log_probabilities_take_one_pass(labels_a_row):
    log_p = nd.log_softmax(lazy_scores(40, 30_000, 16))
    labels = np.random.default_rng(0).integers(0, 30_000, (40, labels_a_row))
    before = mx._core.arithmetic_done()
    log_p[np.arange(40)[:, None], labels].asnumpy()
    assert mx._core.arithmetic_done() - before < 1.2 * 16 * log_p.size
