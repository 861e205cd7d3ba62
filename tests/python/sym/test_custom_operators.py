"""Operators written in Python, on arrays and in graphs."""

import numpy as np
import pytest

import mxpool as mx
from support import assert_same, normal

nd, sym = mx.nd, mx.sym


class Residual(mx.operator.CustomOp):
    def __init__(self, scale):
        self.scale = scale

    def forward(self, is_train, req, in_data, out_data, aux):
        if self.scale < 0:
            raise KeyError("the user's own")
        self.assign(out_data[0], req[0], self.scale * in_data[0] - in_data[1].reshape(-1, 1))
        self.assign(out_data[1], req[1], int(is_train))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], self.scale * out_grad[0].asnumpy())


@mx.operator.register("residual")
class ResidualProp(mx.operator.CustomOpProp):
    def __init__(self, scale="1"):
        super().__init__()
        self.scale = float(scale)

    def list_arguments(self):
        return ["data", "label"]

    def list_outputs(self):
        return ["output", "mode"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][:1]], [in_shape[0], (1,)], []

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Residual(self.scale)


def test_on_arrays_with_a_gradient():
    x, y = nd.array([[1, 2]]), nd.array([1])
    assert nd.Custom(x, y, op_type="residual")[1].asscalar() == 0
    x.attach_grad()
    with mx.autograd.record():
        output, mode = nd.Custom(label=y, data=x + 0, op_type="residual", scale=3)
        loss = output**2
    loss.backward()
    assert mode.asscalar() == 1
    assert_same(output, np.float32([[2, 5]]))
    assert_same(x.grad, np.float32([[12, 30]]))


def test_in_a_saved_graph_that_trains(ctx):
    scores = sym.FullyConnected(sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    net = sym.MakeLoss(sym.Custom(scores, op_type="residual", scale=2, name="r")[0].square())
    net = sym.load_json(net.tojson())
    assert net.list_arguments() == ["data", "fc_weight", "r_label"]
    assert net.infer_shape(data=(8, 2))[0] == [(8, 2), (1, 2), (8,)]
    x = normal(0, 64, 2)
    module = mx.mod.Module(net, label_names=["r_label"], context=ctx)
    data = mx.io.NDArrayIter(x, {"r_label": x @ [2, -6]}, 8)
    before = mx.storage.stats(ctx).bytes_copied_on_write
    module.fit(data, None, "loss", optimizer_params={"learning_rate": 0.05}, num_epoch=5)
    assert mx.storage.stats(ctx).bytes_copied_on_write == before
    np.testing.assert_allclose(module.get_params()[0]["fc_weight"], [[1, -3]], atol=1e-3)
    assert module.score(data, "loss")[0][1] < 1e-5


def test_errors_name_their_cause():
    x, y = nd.ones((2, 2)), nd.ones(2)
    net = sym.Custom(op_type="residual", scale=-1, name="r")
    for call, error, cause in (
        (lambda: nd.Custom(x, op_type="other"), ValueError, "no op_type 'other'"),
        (lambda: nd.Custom(x, op_type="residual"), TypeError, "residual: label"),
        (lambda: nd.Custom(x, y, y, op_type="residual"), TypeError, "takes the inputs"),
        (lambda: nd.Custom(x, x, op_type="residual"), ValueError, "inputs of shapes"),
        (lambda: net.eval(r_data=x, r_label=y), KeyError, "the user's own"),
        (sym.load_json(net.tojson().replace("residual", "other")).eval, mx.MXNetError, "other"),
    ):
        with pytest.raises(error, match=cause):
            call()
