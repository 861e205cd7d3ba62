"""The softmax's loss over a wide layer, against float64 NumPy."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from support import EMULATED, ON_GPU, MiB, array, assert_same, host_only, spare_budget


def layer(rows, classes, depth, scale=1):
    rng = np.random.default_rng(classes)
    x, w, b = (
        rng.standard_normal(s, "float32") for s in [(rows, depth), (classes, depth), classes]
    )
    return x * np.float32(scale / depth**0.5), w, b, rng.integers(classes, size=rows)


def exact(x, w, b, labels, sent):
    x, w, rows = x.astype("float64"), w.astype("float64"), np.arange(len(x))
    scores = x @ w.T + b
    exps = np.exp(scores - scores[rows, labels, None])
    exps[rows, labels] = 0
    others = exps.sum(1)
    exps[rows, labels] = -others
    g = exps * (sent / (1 + others))[:, None]
    return np.log1p(others), g @ w, g.T @ x, g.sum(0)


def variables(*values):
    arrays = [array(each) for each in values]
    for each in arrays:
        each.attach_grad()
    return arrays


def assert_close(found, expected, tolerance=2e-5):
    for each, wanted in zip(found, expected, strict=True):
        atol = tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(each.asnumpy(), wanted, rtol=tolerance, atol=atol)


def run(x, w, b, labels, sent, loss=nd.linear_cross_entropy):
    arrays = variables(x, w, b)
    with autograd.record():
        losses = loss(arrays[0], arrays[1], array(labels), arrays[2])
    losses.backward(array(sent))
    return [losses, *(each.grad for each in arrays)]


SHAPES = [(1, 1, 1), (3, 2, 5), (7, 4097, 3), (170, 300, 17), (260, 40, 8), (5, 600, 300)]


@pytest.mark.parametrize("shape", SHAPES + ([] if EMULATED else [(600, 9000, 64)]))
def test_losses_and_gradients(shape, each_vector_target):
    values, sent = layer(*shape, scale=3), np.linspace(-1, 2, shape[0], dtype="float32")
    expected = exact(*values, sent)
    assert_close(run(*values, sent), expected)
    x, w, b, labels = map(array, values)
    assert_close([nd.linear_cross_entropy(x, w, labels, b)], expected[:1])


def test_a_confident_row_keeps_its_digits():
    _, w, b, labels = layer(6, 5000, 64)
    values, sent = (w[labels] * np.float32(0.6), w, b, labels), np.ones(6, "float32")
    expected = exact(*values, sent)
    assert expected[0].max() < 1e-3
    found = run(*values, sent)
    np.testing.assert_allclose(found[0].asnumpy(), expected[0], rtol=1e-4)
    assert_close(found, expected, 1e-4)


def test_masked_classes_ignored_rows_and_no_bias():
    x, w, b, labels = layer(4, 5000, 8)
    b[:4200], labels[:] = -np.inf, [4300, -7, 4999, -7]
    kept, sent = labels >= 0, np.ones(4, "float32")

    def loss(*arrays):
        return nd.linear_cross_entropy(*arrays, ignore_label=-7)

    losses, *gradients = exact(x, w, b, np.where(kept, labels, 4300), kept)
    assert_close(run(x, w, b, labels, sent, loss), [losses * kept, *gradients])
    found = run(x, w, b, labels, sent, lambda x, w, labels, _: loss(x, w, labels))
    assert_close(found[1:3], exact(x, w, 0, labels * kept, kept)[1:3])


def full(x, w, b):
    return nd.FullyConnected(x, w, b, len(w))


WAYS = {
    "SoftmaxOutput": lambda x, w, labels, b: nd.SoftmaxOutput(full(x, w, b), labels),
    "pick": lambda x, w, labels, b: -nd.pick(nd.log_softmax(full(x, w, b)), labels),
    "dot": lambda x, w, labels, b: -(nd.dot(x, w, False, True) + b).log_softmax().pick(labels),
    "transpose": lambda x, w, labels, b: -(b + nd.dot(x, w.T)).log_softmax().pick(labels),
}


@host_only
@pytest.mark.parametrize("way", WAYS)
def test_other_ways_of_writing_it_take_the_same_four_products(way):
    *values, labels = layer(500, 10_000, 16)
    x, w, b = variables(*values)
    done = mx._core.arithmetic_done()
    with spare_budget(8 * MiB):
        with autograd.record():
            out = WAYS[way](x, w, array(labels), b)
        out.backward()
    assert mx._core.arithmetic_done() - done < 4.5 * 500 * 10_000 * 17
    expected = run(*values, labels, np.ones(500, "float32"))
    for found, wanted in zip((x, w, b), expected[1:], strict=True):
        assert_same(found.grad, wanted)


@host_only
def test_what_metrics_need_is_kept_for_each_row():
    x, w, b, labels = layer(450, 10_000, 4)
    x, w, b = np.round(x * 2), np.round(w), np.round(b)  # many ties
    with autograd.record():
        out = nd.SoftmaxOutput(full(*variables(x, w, b)), array(labels))
    logs, ranks, best = map(nd.NDArray, mx._core.row_facts(out._handle))
    scores = x @ w.T + b
    assert_same(best, scores.argmax(1))
    assert_same(ranks, (np.argsort(-scores, 1, "stable") == labels[:, None]).argmax(1))
    assert_close([-logs], exact(x, w, b, labels, 1)[:1])


def sgd(*weights):
    rates = [0.5, 0, 1, np.inf, 0, 0, 0, 0]
    updates = [(0, True, rates, each._handle, each.grad._handle, [], None) for each in weights]
    mx._core.apply_updates(updates)


@pytest.fixture
def threads():
    before = mx.storage.num_threads()
    yield mx.storage.set_num_threads
    mx.storage.set_num_threads(before)


@pytest.mark.parametrize("tied", [False, True])
def test_an_update_consumes_the_gradient_in_place_to_the_same_bits(tied, threads):
    x, w, b, labels = layer(3 if EMULATED else 40, 70_000, 64)
    if tied:
        x = w[: len(x)]
    _, of_x, of_w, of_b = exact(x, w, b, labels, 1)
    of_w[: len(x)] += of_x * tied
    outcomes = []
    for spare, count in [(1000 * MiB, 1), (6 * MiB, 3)]:
        threads(count)
        weight, bias = variables(w, b)
        copied = mx.storage.stats().bytes_copied_on_write
        mx.storage.reset_peak()
        before = mx.storage.stats().in_use
        with spare_budget(spare):
            with autograd.record():
                data = weight.take(array(np.arange(len(x)))) if tied else array(x)
                losses = nd.linear_cross_entropy(data, weight, array(labels), bias)
            losses.backward()
            sgd(weight, bias)
        assert mx.storage.stats().bytes_copied_on_write == copied
        assert mx.storage.stats().peak_in_use - before < (64 if ON_GPU else 12) * MiB
        assert_close([weight, bias], [w - of_w / 2, b - of_b / 2])
        outcomes.append((weight.asnumpy(), bias.asnumpy()))
        with pytest.raises(mx.MXNetError, match="used up this gradient"):
            weight.grad[0].asnumpy()
    for first, second in zip(*outcomes, strict=True):
        assert_same(first, second)


@host_only
def test_a_step_that_does_not_fit_changes_nothing_and_can_be_tried_again():
    x, w, b, labels = layer(8, 70_000, 64)
    weight, bias = variables(w, b)
    held = weight * 2
    with autograd.record():
        nd.linear_cross_entropy(array(x), weight, array(labels), bias).backward()
    with spare_budget(8 * MiB), pytest.raises(mx.OutOfMemoryError, match="held by the lazy"):
        sgd(bias, weight)
    assert_same(weight, w)
    assert_same(bias, b)
    sgd(weight)
    sgd(bias)
    assert_same(held, w * 2)
    _, _, of_w, of_b = exact(x, w, b, labels, 1)
    assert_close([weight, bias], [w - of_w / 2, b - of_b / 2])


def test_a_diverged_model_does_not_look_accurate(ctx):
    data = np.ones((64, 4), np.float32)
    data[:, 1] = np.nan
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=70_000)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=ctx)
    metric = mx.metric.create(["acc", mx.metric.TopKAccuracy(5)])
    batches = mx.io.NDArrayIter(data, np.arange(64), 64)
    module.fit(batches, eval_metric=metric, num_epoch=1)
    assert metric.get()[1] == [0, 0]
    with pytest.warns(UserWarning, match="keeps the optimiser"):
        module.fit(batches, optimizer="adam", num_epoch=0)


@pytest.mark.skipif(EMULATED, reason="too slow on the emulator")
def test_a_deep_weight_that_is_converted_on_the_way_is_swept_once():
    data, weight, labels = nd.ones((8, 768)), nd.ones((5000, 768), dtype="float16"), nd.arange(8)
    data.attach_grad()
    before = mx._core.arithmetic_done()
    with mx.autograd.record():
        loss = nd.linear_cross_entropy(data, weight.astype("float32"), labels)
    np.testing.assert_allclose(loss, np.log(5000), rtol=1e-6)
    assert mx._core.arithmetic_done() - before < 20 * 8 * weight.size
