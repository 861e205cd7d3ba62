"""Module, on checkpoints that the real MXNet wrote and scored."""

import subprocess

import numpy as np
import pytest

import mxpool as mx
import recommenders
from support import (
    WIDTH,
    MiB,
    array,
    assert_same,
    gpu_only,
    mxnet_python,
    normal,
    ramp_params,
    ramp_symbol,
    run_mxnet,
    spare_budget,
)

nd, sym = mx.nd, mx.sym
TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommenders")
    subprocess.run([mxnet_python(), recommenders.__file__, folder], check=True, timeout=300)
    return folder


@pytest.mark.parametrize("name", recommenders.MODELS)
@pytest.mark.parametrize("batch_size", [1, 20])
def test_recommenders_score_as_in_mxnet(ctx, saved, name, batch_size):
    model = recommenders.MODELS[name](mx, recommenders.SMALL)
    batches = mx.io.NDArrayIter(recommenders.inputs(mx, model, 48), batch_size=batch_size)
    module = recommenders.load(mx, model, saved / name, batches, context=ctx)
    np.testing.assert_allclose(module.predict(batches), np.load(saved / f"{name}.npy"), **TOLERANCE)


def test_a_gluon_export(ctx, tmp_path):
    run_mxnet(f"""
        nn = mx.gluon.nn
        net = nn.HybridSequential()
        net.add(nn.Embedding(9, 6), nn.LayerNorm(), nn.Dense(5, flatten=False), nn.PReLU(),
                nn.Flatten(), nn.BatchNorm(), nn.Dropout(0.5),
                nn.Dense(7, 'softrelu', use_bias=False), nn.GELU(), nn.ELU())
        net.initialize(mx.init.Normal(0.5))
        net.hybridize()
        np.save('{tmp_path}/out.npy', net(mx.nd.arange(8).reshape(4, 2)).asnumpy())
        net.export('{tmp_path}/net')
    """)
    module = mx.mod.Module.load(tmp_path / "net", 0, context=ctx)
    module.bind([("data", (1, 2))])
    np.testing.assert_allclose(
        module.predict(np.arange(8).reshape(4, 2)), np.load(tmp_path / "out.npy"), **TOLERANCE
    )


def test_a_sparse_embedding_that_mxnet_wrote(ctx, data):
    expected = dict(np.load(data / "mxnet_written/sparse_embedding.npz"))
    module = mx.mod.Module.load(
        data / "mxnet_written/sparse_embedding", 0, context=ctx, label_names=None
    )
    module.bind([("data", expected["data"].shape)])
    assert_same(module.predict(expected["data"]), expected["prediction"])


def test_sagemakers_linear_learner(ctx, data):
    symbol, arg_params, aux_params = mx.model.load_checkpoint(
        data / "public/sagemaker-linear/model", 0
    )
    module = mx.mod.Module(symbol, context=ctx, label_names=None)
    module.bind([("data", (1, 2))], for_training=False)
    module.set_params(arg_params, aux_params, allow_missing=True)
    assert module.predict(nd.array([[1, 2]])).asscalar() == pytest.approx(
        4.9999918937683105, rel=1e-6
    )


def layer(ctx, **params):
    module = mx.mod.Module(
        sym.SoftmaxOutput(
            sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), name="softmax"
        ),
        context=ctx,
    )
    module.bind([("data", (2, 4))])
    module.set_params(params, {})
    return module


def test_a_missing_or_misshapen_parameter_is_named(ctx):
    with pytest.raises(mx.MXNetError, match="'fc_bias', which is missing"):
        layer(ctx, fc_weight=nd.ones((3, 4)))
    with pytest.raises(mx.MXNetError, match=r"must have \(3, 4\).*'fc_weight' \(4, 3\)"):
        layer(ctx, fc_weight=nd.ones((4, 3)), fc_bias=nd.ones(3))


def test_parameters_that_are_refused_leave_the_old_ones(ctx, tmp_path):
    bias = nd.array([0, 0, np.log(2)], dtype="float64")
    module = layer(
        ctx, fc_weight=nd.ones((3, 4), dtype="float16"), fc_bias=bias, surplus=nd.ones(1)
    )
    bias[:] = 9
    with pytest.raises(mx.MXNetError, match="fc_bias"):
        module.set_params({"fc_bias": nd.ones(7)}, {}, allow_missing=True)
    module.save_checkpoint(tmp_path / "m", 12)
    again = mx.mod.Module.load(tmp_path / "m", 12)
    again.bind([("data", (9, 4))])
    for each in (module, again):
        np.testing.assert_allclose(each.predict(np.zeros((1, 4))), [[0.25, 0.25, 0.5]], rtol=1e-6)
    assert again.output_shapes == [("softmax_output", (9, 3))]


def test_binding_and_predicting_allocate_no_outputs(ctx):
    params, batches = ramp_params(), mx.io.NDArrayIter(np.arange(2500) % 1000, batch_size=1000)
    module = mx.mod.Module(ramp_symbol().softmax(), context=ctx)
    with spare_budget(8 * MiB):
        module.set_params(params, {})
        module.bind(batches.provide_data)
        out = module.predict(batches)
        assert out.shape == (2500, WIDTH)
        assert out[2499, 1023].asscalar() == pytest.approx(2.1603573e-4, rel=1e-6)


def test_several_outputs_and_a_label_that_is_needed(ctx):
    data = sym.var("data")
    module = mx.mod.Module(sym.Group([data, data - sym.var("y")]), label_names=["y"], context=ctx)
    module.bind([("data", (2,))])
    same, difference = module.predict(mx.io.NDArrayIter(np.float32([5, 6, 7]), np.ones(3), 2))
    assert (same.asnumpy().tolist(), difference.asnumpy().tolist()) == ([5, 6, 7], [4, 5, 6])
    assert (
        len(module.predict(mx.io.NDArrayIter(np.ones(3), np.ones(3), 2), merge_batches=False)) == 2
    )
    with pytest.raises(mx.MXNetError, match="need 'y', for which no value was given"):
        module.predict(np.ones(2))


def test_a_bare_array_gives_every_output_when_a_list_is_asked_for(ctx):
    data = sym.var("data")
    for heads, expected in (([data + 1], [6]), ([data + 1, -data], [6, -5])):
        module = mx.mod.Module(sym.Group(heads), context=ctx)
        module.bind([("data", (1,))])
        outputs = module.predict(np.float32([5]), always_output_list=True)
        assert isinstance(outputs, list)
        assert [each.asscalar() for each in outputs] == expected
        assert module.predict(np.float32([5])).asscalar() == 6


def test_an_iterator_that_gives_no_data_is_refused(ctx):
    module = mx.mod.Module(sym.var("data"), context=ctx)
    module.bind([("data", (1,))])
    with pytest.raises(TypeError, match="data must be a list of arrays, not None"):
        module.predict(type("Endless", (mx.io.DataIter,), {"iter_next": lambda _: True})())


def loaded_by_method(prefix, epoch, **options):
    module = mx.mod.Module(sym.load(f"{prefix}-symbol.json"))
    module.load_params(f"{prefix}-{epoch:04}.params", **options)
    return module.get_params()[0]


LOADERS = {
    "Module.load": lambda *args, **options: mx.mod.Module.load(*args, **options).get_params()[0],
    "Module.load_params": loaded_by_method,
    "load_checkpoint": lambda *args, **options: mx.model.load_checkpoint(*args, **options)[1],
    "load_params": lambda *args, **options: mx.model.load_params(*args, **options)[0],
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    ("options", "spare", "taken", "is_read_in"),
    [
        ({}, 32, 0, True),
        ({}, 8, 0, False),
        ({}, 32, 20, False),
        ({"mmap": True}, 32, 0, False),
        ({"mmap": False}, 8, 0, True),
    ],
)
def test_a_small_checkpoint_is_read_in(tmp_path, loader, options, spare, taken, is_read_in):
    weight = normal(0, MiB // 4)
    mx.model.save_checkpoint(
        tmp_path / "m", 1, sym.var("data") * sym.var("w"), {"w": array(weight)}, {}
    )
    with spare_budget(spare * MiB, mx.cpu()):
        ballast = nd.empty(taken * MiB, mx.cpu(), "uint8")
        before = mx.storage.stats(mx.cpu()).in_use
        params = LOADERS[loader](tmp_path / "m", 1, **options)
        assert (mx.storage.stats(mx.cpu()).in_use - before >= MiB) == is_read_in
        del ballast
    if is_read_in:
        (tmp_path / "m-0001.params").write_bytes(b"")
    assert_same(params["w"], weight)


def test_names_that_half_match_are_refused(ctx):
    module = mx.mod.Module(sym.var("user") - sym.var("item"), ["user", "item"], context=ctx)
    module.bind({"user": (1,), "item": (1,)})
    with pytest.raises(ValueError, match="'film', 'user'"):
        module.predict(mx.io.NDArrayIter({"user": np.ones(1), "film": np.ones(1)}))


@gpu_only
@pytest.mark.parametrize(("spare", "is_streamed"), [(4, True), (32, False)])
def test_parameters_that_do_not_fit_are_streamed(ctx, spare, is_streamed):
    weight = normal(0, 30_000, 64)
    module = mx.mod.Module(
        sym.FullyConnected(sym.var("data"), num_hidden=30_000, no_bias=True, name="fc"), context=ctx
    )
    with spare_budget(spare * MiB):
        module.bind([("data", (1, 64))])
        module.set_params({"fc_weight": array(weight, mx.cpu())}, {})
        before = mx.storage.stats(ctx).bytes_to_device
        assert_same(module.predict(np.eye(64)[:1]), weight.T[:1])
        assert (mx.storage.stats(ctx).bytes_to_device - before >= weight.nbytes) == is_streamed
        del module


def test_written_parameters_reach_the_module_only_when_set(ctx):
    module = mx.mod.Module(mx.sym.var("data") * mx.sym.var("w"), label_names=None, context=ctx)
    module.bind([("data", (1, 1))], for_training=False)
    module.init_params(arg_params={"w": mx.nd.array([[2]])})
    params, _ = module.get_params()
    params["w"][:] = 5
    assert module.get_params()[0]["w"].asscalar() == 2
    module.set_params(params)
    assert module.predict(mx.io.NDArrayIter(np.float32([[3]]))).asscalar() == 15
