"""Module's training, beside the real MXNet's."""

import subprocess

import numpy as np
import pytest

import head_cases
import mxpool as mx
import recommenders
import trajectories
from support import mxnet_python, run_mxnet


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trajectories")
    subprocess.run([mxnet_python(), trajectories.__file__, folder], check=True, timeout=300)
    return folder


@pytest.mark.parametrize("kind", ["gradient", "trajectory"])
@pytest.mark.parametrize("name", recommenders.MODELS)
def test_recommenders_train_as_in_mxnet(ctx, saved, name, kind):
    ours = trajectories.train(mx, name, saved / name, *trajectories.runs(name)[kind], context=ctx)
    theirs, start = np.load(saved / f"{name}-{kind}.npz"), mx.model.load_params(saved / name, 0)[0]
    assert ours.keys() == set(theirs)
    for key, values in ours.items():
        np.testing.assert_allclose(values, theirs[key], rtol=1e-4, atol=1e-5, err_msg=key)
    assert all(np.abs(ours[key] - start[key].asnumpy()).max() > 1e-3 for key in start)


def test_heads_and_kinks_have_mxnets_gradients(ctx, tmp_path):
    file = tmp_path / "gradients.npz"
    subprocess.run([mxnet_python(), head_cases.__file__, file], check=True, timeout=300)
    with np.load(file) as saved:
        wrong = [
            (name, [each.shape for each in arrays], settings)
            for (name, arrays, settings), theirs in zip(
                head_cases.CASES, saved.values(), strict=True
            )
            if not np.allclose(head_cases.gradient(mx, name, arrays, settings), theirs, atol=1e-6)
        ]
    assert wrong == []


def test_checkpoints_of_trained_models_load_in_mxnet(ctx, tmp_path):
    expected = {}
    for name in recommenders.MODELS:
        model = trajectories.model_of(mx, name)
        data = trajectories.batches(mx, name, model, 3)
        module = mx.mod.Module(model.symbol, sorted(model.inputs), ["label"], context=ctx)
        save = mx.callback.module_checkpoint(module, tmp_path / name, save_optimizer_states=True)
        module.fit(
            data,
            None,
            "loss",
            save,
            initializer=mx.init.Mixed(
                ["v|w|w0", ".*"],
                [lambda _, array: mx.random.normal(0, 0.1, out=array), mx.init.Xavier()],
            ),
            optimizer="adam",
            num_epoch=1,
        )
        expected[name] = module.predict(data).asnumpy()
    run_mxnet(f"""
        import sys
        sys.path.insert(0, {trajectories.__file__.rpartition("/")[0]!r})
        import recommenders, trajectories
        for name in recommenders.MODELS:
            model, path = trajectories.model_of(mx, name), '{tmp_path}/' + name
            data = trajectories.batches(mx, name, model, 3)
            module = mx.mod.Module.load(path, 1, False, data_names=sorted(model.inputs),
                                        label_names=['label'])
            module.bind(data.provide_data, for_training=False)
            np.save(path, module.predict(data).asnumpy())
    """)
    for name, values in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), values, rtol=1e-4, atol=1e-6)


def test_out_grad_scales_by_the_gradient_that_is_sent(ctx):
    """MXNet 1.9.1 scales by the output there, against its own manual."""
    plain, scaled = (
        head_cases.gradient(mx, "SoftmaxOutput", [head_cases.X2, head_cases.ROWS], settings)
        for settings in ({}, {"out_grad": True})
    )
    np.testing.assert_allclose(scaled, plain * np.arange(1, 21).reshape(4, 5), rtol=1e-6)
