"""Module drops a batch's padding from its outputs, wherever the samples lie in them."""

import numpy as np
import pytest

import mxpool as mx
from mxpool.sym._runner import Runner
from support import assert_same

nd, sym = mx.nd, mx.sym
DATA = sym.var("data")
SWAPPED = sym.transpose(DATA, axes=(1, 0, 2))


def samples(count, steps):
    return np.arange(count * steps * 2, dtype=np.float32).reshape(count, steps, 2) ** 2


def bound(ctx, net, shapes, **params):
    module = mx.mod.Module(net, [name for name, _ in shapes], None, context=ctx)
    module.bind(shapes)
    module.set_params(params)
    return module


def check(ctx, net, reference, axis, values, size):
    batches = mx.io.NDArrayIter(values, batch_size=size)
    module = bound(ctx, sym.Group([net, laid_out(DATA, "NTC")]), batches.provide_data)
    expected = [reference(values[first : first + size]) for first in range(0, len(values), size)]
    for (outputs, _, _), wanted in zip(module.iter_predict(batches), expected, strict=True):
        assert_same(outputs[0], wanted)
    output, same = module.predict(batches)
    assert_same(output, np.concatenate(expected, axis))
    assert_same(same, values)


HEADS = {
    "rows for each step": (DATA.reshape((-1, 2)), lambda x: x.reshape(-1, 2), 0),
    "time-major": (SWAPPED, lambda x: x.swapaxes(0, 1), 1),
    "time-major rows": (SWAPPED.reshape((-1, 2)), lambda x: x.swapaxes(0, 1).reshape(-1, 2), 0),
    "samples last": (sym.transpose(DATA), lambda x: x.T, 2),
    "samples that mix": (sym.broadcast_sub(DATA, DATA.max(0, True)), lambda x: x - x.max(0), 0),
    "time-major ones that mix": (
        sym.broadcast_sub(SWAPPED, SWAPPED.min(1, True)),
        lambda x: (x - x.min(0)).swapaxes(0, 1),
        1,
    ),
    "sum of samples": (sym.sum(DATA, axis=0), lambda x: x.sum(0), 0),
    "sum of all": (sym.sum(DATA), lambda x: x.sum().reshape(1), 0),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("count", "steps", "size"), [(7, 2, 3), (7, 3, 3), (5, 4, 2), (6, 3, 3), (1, 4, 4), (3, 2, 1)]
)
def test_padding_reaches_no_output(ctx, head, count, steps, size):
    check(ctx, *HEADS[head], samples(count, steps), size)


def laid_out(net, layout):
    return sym.identity(net, attr={"__layout__": layout})


FIXED = {
    "flattened": (DATA.reshape((4, -1)), lambda x: x.reshape(len(x), -1), 0),
    "flattened and summed": (DATA.reshape((4, -1)).sum(axis=1), lambda x: x.sum((1, 2)), 0),
    "rows for each step": (laid_out(DATA.reshape((16, 2)), "NC"), lambda x: x.reshape(-1, 2), 0),
    "time-major": (laid_out(SWAPPED.reshape((4, 4, 2)), "TNC"), lambda x: x.swapaxes(0, 1), 1),
}


@pytest.mark.parametrize("head", FIXED)
@pytest.mark.parametrize("count", [1, 6])
def test_a_graph_that_names_its_batch_size(ctx, head, count):
    check(ctx, *FIXED[head], samples(count, 4), 4)


@pytest.mark.parametrize("shape", [(16, 2), (4, 4, 2), (4, -1, 2)])
def test_padding_that_shapes_cannot_place_is_an_error(ctx, shape):
    batches = mx.io.NDArrayIter(samples(3, 4), batch_size=4)
    module = bound(ctx, SWAPPED.reshape((16, 2)).reshape(shape), batches.provide_data)
    with pytest.raises(ValueError, match=r"4 samples lie in output 0.*__layout__"):
        module.predict(batches)


@pytest.mark.parametrize("head", HEADS)
def test_the_graph_runs_once_for_each_batch(ctx, head, monkeypatch):
    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: runs.append(1) or run(*given))
    batches = mx.io.NDArrayIter(samples(7, 3), batch_size=3)
    bound(ctx, HEADS[head][0], batches.provide_data).predict(batches)
    assert len(runs) == 3


def test_an_output_that_ignores_the_batch_stays_whole(ctx):
    batches = mx.io.NDArrayIter(np.arange(3), batch_size=4)
    net = sym.Group([DATA, sym.var("w")])
    _, weight = bound(ctx, net, batches.provide_data, w=nd.ones((4, 2))).predict(batches)
    assert_same(weight, np.ones((4, 2), np.float32))


def test_time_major_inputs_need_their_layout(ctx):
    values = samples(5, 3).swapaxes(0, 1)
    batches = mx.io.NDArrayIter(values, batch_size=2, layout="TNC")
    net = sym.Group([DATA * 2, sym.sum(DATA, axis=0)])
    doubled, sums = bound(ctx, net, batches.provide_data).predict(batches)
    assert_same(doubled, values * 2)
    assert_same(sums, values.sum(0))
    batches.provide_data = [("data", (3, 2, 2))]
    with pytest.raises(ValueError, match=r"batches have 2 samples.*layout"):
        bound(ctx, net, batches.provide_data).predict(batches)


def test_csr_samples_and_an_input_that_has_none(ctx):
    rows, items = np.float32([[1, 0], [0, 2], [1, 0]]), samples(5, 1)[:, 0]
    net = sym.transpose(sym.dot(DATA, sym.transpose(sym.var("items"))))
    module = bound(ctx, net, [("data", (3, 2)), ("items", (5, 2))])
    batch = mx.io.DataBatch([nd.array(rows).tostype("csr"), nd.array(items)], pad=1)
    assert_same(module.predict([batch]), items @ rows[:2].T)


def test_rows_that_roll_over_are_no_padding(ctx):
    batches = mx.io.NDArrayIter(np.arange(7), batch_size=3, last_batch_handle="roll_over")
    module = bound(ctx, DATA, batches.provide_data)
    assert_same(module.predict(batches), np.float32([0, 1, 2, 3, 4, 5]))
    assert_same(module.predict(batches), np.float32([6, 0, 1, 2, 3, 4]))


def test_a_batch_may_be_all_padding_but_no_more(ctx):
    module = bound(ctx, sym.Group([DATA, SWAPPED]), [("data", (2, 3, 2))])
    outputs = module.predict([mx.io.DataBatch([samples(2, 3)], pad=2)])
    assert [each.shape for each in outputs] == [(0, 3, 2), (3, 0, 2)]
    for pad in (-1, 3):
        with pytest.raises(ValueError, match=f"pad is {pad}, but it has 2 samples"):
            module.predict([mx.io.DataBatch([samples(2, 3)], pad=pad)])


def test_thousands_of_time_major_batches_are_joined(ctx):
    values = samples(3000, 3)
    batches = mx.io.NDArrayIter(values, batch_size=2)
    assert_same(bound(ctx, SWAPPED, batches.provide_data).predict(batches), values.swapaxes(0, 1))


SCORED = {
    "any size": (DATA, "NT"),
    "one size": (DATA.reshape((4, -1)), "NT"),
    "with its label": (sym.LinearRegressionOutput(DATA, name="softmax"), "NT"),
    "time-major": (DATA, "TN"),
}


@pytest.mark.parametrize("graph", SCORED)
def test_a_score_counts_each_sample_once(ctx, graph):
    net, layout = SCORED[graph]
    values = samples(6, 3)[..., 0]
    given = values if layout == "NT" else values.T
    batches = mx.io.NDArrayIter(given, 3 * given, batch_size=4, layout=layout)
    module = mx.mod.Module(net, context=ctx)
    module.bind(batches.provide_data, batches.provide_label, for_training=False)
    module.set_params({})
    errors = mx.metric.CustomMetric(lambda label, pred: ((label - pred).sum(), label.size))
    assert module.score(batches, errors)[0][1] == pytest.approx(2 * values.mean())


def test_a_padded_batch_may_have_a_bare_label(ctx):
    batch = mx.io.DataBatch([nd.array([1, 2, 50])], pad=1)
    batch.label = nd.array([2, 5, 0])
    assert bound(ctx, DATA, [("data", (3,))]).score([batch], "mae") == [("mae", 2)]
