"""Metrics, beside MXNet's own."""

import json

import numpy as np
import pytest

import mxpool as mx
from support import WIDTH, MiB, ramp, run_mxnet, spare_budget

nd = mx.nd

# Each is a metric, and the names of its label and its output.
CASES = [
    ("create('acc')", "ids", "chances"),
    ("Accuracy()", "ids", "guesses"),
    ("Accuracy(axis=2)", "grid", "cube"),
    ("create('top_k_accuracy', top_k=3)", "ids", "chances"),
    ("TopKAccuracy(5)", "ids", "chances"),
    ("create('ce')", "ids", "chances"),
    ("create('nll_loss', eps=0.1)", "ids", "chances"),
    ("Perplexity(None)", "ids", "chances"),
    ("Perplexity(2)", "ids", "chances"),
    ("MCC()", "bits", "two"),
    ("MCC(average='micro')", "bits", "two"),
    ("PCC()", "ids", "chances"),
    ("create('pearsonr')", "ids", "guesses"),
    ("F1()", "bits", "two"),
    ("F1(average='micro')", "bits", "two"),
    ("create(['MSE', 'rmse', 'mae', 'loss'])", "ids", "column"),
    ("MSE()", "cube", "cube"),
    ("np(lambda label, pred: (float((label == pred).sum()), label.size))", "ids", "guesses"),
    ("create(lambda label, pred: float(pred.max()))", "ids", "chances"),
    ("create(**mx.metric.CrossEntropy(0.5, 'n').get_config())", "ids", "chances"),
]
OUTCOME = """
def outcome(metric, label, pred):
    metric, rng = eval("mx.metric." + metric), np.random.default_rng(0)
    for rows in (30, 12, 20):
        arrays = {
            "ids": rng.integers(5, size=rows), "guesses": rng.integers(5, size=rows),
            "bits": rng.integers(2, size=rows), "grid": rng.integers(3, size=(rows, 2)),
            "chances": rng.dirichlet(np.ones(5), rows), "two": rng.random((rows, 2)),
            "cube": rng.random((rows, 2, 3)), "column": rng.random((rows, 1)),
        }
        metric.update([mx.nd.array(arrays[label])], [mx.nd.array(arrays[pred])])
        if rows == 30:
            metric.reset_local()
    pairs = metric.get_name_value() + metric.get_global_name_value()
    return [name for name, _ in pairs], [float(value) for _, value in pairs]
"""


@pytest.fixture(scope="module")
def mxnet_says():
    code = f"{OUTCOME}\nimport json\nprint(json.dumps([outcome(*case) for case in {CASES}]))"
    return dict(zip(CASES, json.loads(run_mxnet(code)), strict=True))


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_same_as_mxnet(mxnet_says, case):
    names = {"mx": mx, "np": np}
    exec(OUTCOME, names)
    ours, theirs = names["outcome"](*case), mxnet_says[case]
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-5)


def test_a_wide_output_is_never_stored():
    output, labels = ramp([1, 2, 3]).softmax(), nd.array([1023, 2047, 5])
    metric = mx.metric.create(["acc", mx.metric.TopKAccuracy(2), "ce"])
    scores = np.arange(WIDTH) % 1024 - 1023.0
    loss = np.log(np.exp(scores).sum())
    with spare_budget(8 * MiB):
        metric.update(labels, output)
    assert metric.get()[1] == pytest.approx([1 / 3, 2 / 3, (2 * loss - np.log(1e-12)) / 3])


def test_a_users_own_metric_is_made_by_name():
    @mx.metric.register
    @mx.metric.alias("count_rows")
    class Rows(mx.metric.EvalMetric):
        def __init__(self):
            super().__init__("rows", output_names=["b"])

        def update(self, labels, preds):
            mx.metric.check_label_shapes(labels, preds)
            self.sum_metric += len(preds[0])
            self.num_inst += 1

    metric = mx.metric.create(["count_rows", "ROWS"])
    assert np.isnan(metric.get()[1]).all()
    metric.update_dict({"y": nd.ones(3)}, {"a": nd.ones(1), "b": nd.ones(3)})
    assert metric.get_global_name_value() == [("rows", 3), ("rows", 3)]


@pytest.mark.parametrize(
    ("metric", "labels", "preds", "cause"),
    [
        ("accurate", [], [], "no metric 'accurate'"),
        ("acc", [], [(2, 3)], "0 label arrays for 1 outputs"),
        ("acc", [(3,)], [(2, 3)], "needs 2 labels"),
        ("acc", [(2, 1)], [(2,)], "no axis 1"),
        ("ce", [(2,)], [(2, 1)], "label 1, but 1 classes"),
        ("mse", [(2,)], [(3,)], "do not suit"),
    ],
)
def test_bad_input_is_named(metric, labels, preds, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.metric.create(metric).update([*map(nd.ones, labels)], [*map(nd.ones, preds)])
