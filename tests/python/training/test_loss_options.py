"""The wide loss in each dtype, with smoothed labels and a softcap, against float64 NumPy."""

import numpy as np
import pytest

import mxpool as mx
from mxpool import autograd, nd
from support import (
    EMULATED,
    MiB,
    array,
    assert_same,
    emulator_only,
    emulator_settings,
    gpu_only,
    host_only,
    spare_budget,
)

# Of the largest value. The factors and the gradients are each rounded once.
TOLERANCES = {"float32": 3e-5, "float16": 2e-3, "bfloat16": 1.2e-2}
OPTIONS = [{}, {"label_smoothing": 0.2}, {"softcap": 2.0}, {"label_smoothing": 0.1, "softcap": 4}]


def doubles(values):
    return values.astype("float64").asnumpy()


def layer(rows, classes, depth, dtype):
    rng = np.random.default_rng(depth)
    x = rng.standard_normal((rows, depth)) * 3 / depth**0.5
    w, b = rng.standard_normal((classes, depth)) + 0.3, rng.standard_normal(classes)
    operands = [array(x).astype(dtype), array(w).astype(dtype), array(b).astype("float32")]
    return *(each.materialize() for each in operands), rng.integers(classes, size=rows)


def exact(x, w, b, labels, sent, label_smoothing=0, softcap=None):
    x, w, b = map(doubles, (x, w, b))
    scores, slopes = x @ w.T + b, 1
    if softcap:
        scores, slopes = softcap * np.tanh(scores / softcap), np.cosh(scores / softcap) ** -2
    logs = scores - np.logaddexp.reduce(scores, 1, keepdims=True)
    targets = np.full(scores.shape, label_smoothing / len(w))
    targets[np.arange(len(x)), labels] += 1 - label_smoothing
    g = (np.exp(logs) - targets) * slopes * sent[:, None]
    return -(targets * logs).sum(1), g @ w, g.T @ x, g.sum(0)


def run(x, w, b, labels, sent, **options):
    for each in (x, w, b):
        each.attach_grad()
    with autograd.record():
        losses = nd.linear_cross_entropy(x, w, array(labels), b, **options)
    losses.backward(array(sent).astype(losses.dtype))
    return losses, x.grad, w.grad, b.grad


def check(shape, dtype, options):
    values, sent = layer(*shape, dtype), np.linspace(-1, 2, shape[0])
    found, wanted = run(*values, sent, **options), exact(*values, sent, **options)
    # The losses and the bias's gradient are float32, and no rounded factor enters them.
    sums = 2e-3 if EMULATED and dtype != "float32" else 3e-5  # its tensor cores err all they may
    tolerances = sums, TOLERANCES[dtype], TOLERANCES[dtype], sums
    for each, right, tolerance in zip(found, wanted, tolerances, strict=True):
        np.testing.assert_allclose(doubles(each), right, atol=tolerance * np.abs(right).max())
    unrecorded = nd.linear_cross_entropy(*values[:2], array(values[3]), values[2], **options)
    np.testing.assert_allclose(doubles(unrecorded), wanted[0], atol=sums * wanted[0].max())


# Around the ends of a unit of work, a block of classes, a chain and each fused kernel's depth.
SHAPES = [(2, 3, 1), (5, 4100, 7), (131, 150, 64), (70, 97, 100), (50, 70, 250), (67, 131, 301)]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_dtype(shape, dtype, each_vector_target):
    check(shape, dtype, {})


@pytest.mark.parametrize("options", OPTIONS[1:], ids=lambda options: "+".join(options))
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(3, 4100, 8), (35, 70, 264)], ids=str)
def test_each_option(shape, dtype, options, each_vector_target):
    check(shape, dtype, options)


@gpu_only
@pytest.mark.parametrize(("rows", "depth"), [(32_800, 2), (4100, 257)])
def test_rows_that_take_several_passes(rows, depth):
    x, w, b, labels = layer(rows, 3, depth, "float16")
    sent = np.full(rows, 1 / 64)
    found, wanted = run(x, w, b, labels, sent), exact(x, w, b, labels, sent)
    for each, right in zip(found[2:], wanted[2:], strict=True):
        np.testing.assert_allclose(doubles(each), right, atol=1e-2 * np.abs(right).max())


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
def test_float64_takes_the_options_too(options):
    x, w, b, labels = layer(5, 40, 6, "float64")
    values, sent = (x, w, b.astype("float64"), labels), np.linspace(-1, 2, 5)
    wanted = exact(*values, sent, **options)
    for each, right in zip(run(*values, sent, **options), wanted, strict=True):
        np.testing.assert_allclose(each.asnumpy(), right, atol=1e-12)


@pytest.mark.parametrize("depth", [8, 264])
@pytest.mark.parametrize(("dtype", "scale"), [("bfloat16", 1e-12), ("float16", 8192)])
def test_an_unlikely_class_keeps_its_gradient(dtype, scale, depth):
    """Each row gives such a class about 1e-9, which is 0 as a float16."""
    x, w, _, labels = layer(24, 200, depth, dtype)
    x, w = (abs(x) * 8).materialize(), (w / (8 * depth)).materialize()
    b, sent = array(np.float32(np.arange(200) >= 100) * -16), np.full(24, scale)
    found, wanted = run(x, w, b, labels % 100, sent), exact(x, w, b, labels % 100, sent)
    np.testing.assert_allclose(doubles(found[2])[100:], wanted[2][100:], rtol=1e-2)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("depth", [16] if EMULATED else [16, 260])
def test_the_bits_depend_on_neither_budget_nor_threads(dtype, depth):
    values, sent = layer(3 if EMULATED else 200, 8300, depth, dtype), np.ones(200)
    before, outcomes = mx.storage.num_threads(), []
    try:
        for threads, spare in [(1, 500 * MiB), (3, 2 * MiB + 8 * values[1].size)]:
            mx.storage.set_num_threads(threads)
            with spare_budget(spare + 4 * MiB * EMULATED):
                outcomes.append(list(map(doubles, run(*values, sent[: len(values[0])]))))
    finally:
        mx.storage.set_num_threads(before)
    for first, second in zip(*outcomes, strict=True):
        assert_same(first, second)


@pytest.mark.skipif(EMULATED, reason="too slow on the emulator")
def test_any_part_of_a_lazy_gradient_has_the_bits_of_the_whole():
    x, w, b, labels = layer(3, 70_000, 64, "bfloat16")
    w, ids = w.astype("float32").materialize(), [69_999, 5, int(labels[0]), 5]
    gradient = run(x, w, b, labels, np.ones(3))[2]
    whole = gradient.asnumpy()
    assert_same(gradient.take(array(ids)), whole[ids])
    assert_same(gradient[::-7001, 3:9], whole[::-7001, 3:9])


@host_only
@pytest.mark.parametrize("of_data", ["bfloat16", "float32"])
def test_a_narrow_weight_is_read_where_it_lies(of_data):
    x, w, b, labels = layer(64, 30_000, 256, "bfloat16")
    x = x.astype(of_data).materialize()
    x.attach_grad()
    with spare_budget(2 * MiB), autograd.record():  # one block of it in float32 takes 4 MiB
        losses = nd.linear_cross_entropy(x, w, array(labels), b)
        losses.backward()
    np.testing.assert_allclose(losses.asnumpy(), exact(x, w, b, labels, np.ones(64))[0], rtol=1e-5)


@host_only
def test_frozen_data_spares_a_product():
    x, w, b, labels = layer(100, 5000, 32, "float32")
    w.attach_grad()
    done = mx._core.arithmetic_done()
    with autograd.record():
        losses = nd.linear_cross_entropy(x, w, array(labels), b)
    assert mx._core.arithmetic_done() - done < 1.2 * 100 * w.size
    losses.backward()
    np.testing.assert_allclose(w.grad.asnumpy(), exact(x, w, b, labels, np.ones(100))[2], atol=1e-4)


@host_only
@pytest.mark.parametrize("alpha", [-0.1, 1.5, np.nan])
def test_smooth_alpha_is_a_share(alpha):
    with pytest.raises(ValueError, match="smooth_alpha must be from 0 to 1"):
        nd.SoftmaxOutput(nd.ones((2, 3)), nd.zeros(2), smooth_alpha=alpha)


def test_smooth_alpha_takes_the_fused_route():
    x, w, b, labels = layer(500, 10_000, 16, "float32")
    wanted = exact(x, w, b, labels, np.ones(500), 0.1 * 10_000 / 9999)
    for each in (x, w, b):
        each.attach_grad()
    done = mx._core.arithmetic_done()
    with autograd.record():
        scores = nd.FullyConnected(x, w, b, len(w))
        nd.SoftmaxOutput(scores, array(labels), smooth_alpha=0.1).backward()
    assert mx._core.arithmetic_done() - done < 4.5 * 500 * 10_000 * 17
    for each, right in zip((x, w, b), wanted[1:], strict=True):
        np.testing.assert_allclose(each.grad.asnumpy(), right, atol=3e-5 * np.abs(right).max())


@pytest.mark.parametrize(("dtype", "depth"), [("bfloat16", 24), ("float16", 131), ("float16", 260)])
def test_a_sweep_that_rounds_its_own_results_gives_the_same_bits(dtype, depth):
    x, w, b, labels = layer(9, 150, depth, dtype)
    ids, sent = array(labels), nd.ones((9, 1), dtype="float64")
    loss = mx._core.WideLoss(x._handle, w._handle, b._handle, ids._handle, 0, None, False, None)
    outs = [nd.zeros(w.shape, dtype=own).materialize() for own in (dtype, "float32")]
    for out in outs:
        loss.write_of_layer(sent._handle, out._handle, None)
    assert outs[1].asnumpy().all()
    assert_same(doubles(outs[0]), doubles(outs[1].astype(dtype)))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_class_whose_score_is_minus_infinity_has_no_gradient(dtype):
    x, w = nd.ones((1, 2), dtype=dtype), array([[1, 0], [-np.inf, 0], [0, 2]]).astype(dtype)
    _, _, of_weight, of_bias = run(x, w, nd.zeros(3), [0], np.ones(1))
    assert_same(doubles(of_weight)[1], np.zeros(2))
    assert of_bias[1] == 0


@emulator_only
@pytest.mark.parametrize("depth", [16, 260])
def test_a_gpu_without_bfloat16_has_it_all_the_same(depth):
    with emulator_settings(compute_capability=75):
        check((5, 40, depth), "bfloat16", {})


@pytest.mark.parametrize(
    ("option", "value"),
    [("label_smoothing", -0.1), ("label_smoothing", 1.5), ("softcap", 0), ("softcap", np.inf)],
)
def test_an_option_out_of_range_is_named(option, value):
    x, w, _, labels = layer(2, 3, 4, "float32")
    with pytest.raises(ValueError, match=f"{option} must be"):
        nd.linear_cross_entropy(x, w, array(labels), **{option: value})
