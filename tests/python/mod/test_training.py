"""Training through Module."""

import logging
import os
import pty
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import mxpool as mx
from support import EMULATED, MiB, assert_same, assert_same_bits, normal, spare_budget, threads

nd, sym = mx.nd, mx.sym
CLASSES = 70_000  # wide at 64 rows


def network(users=40, classes=5, stype="default", width=8):
    table = sym.var("users_weight", stype=stype)
    hidden = sym.Embedding(sym.var("data"), table, users, width, sparse_grad=True)
    hidden = sym.Dropout(sym.BatchNorm(hidden, fix_gamma=False, name="norm"), p=0.1)
    scores = sym.FullyConnected(hidden, num_hidden=classes, name="items")
    return sym.SoftmaxOutput(scores, name="softmax")


def batches(rows=64, size=16, users=40, classes=5):
    ids = np.random.default_rng(0).integers(users, size=rows)
    return mx.io.NDArrayIter(ids, ids % classes, size)


def started(ctx, net=None, data=None, optimizer="adam", fixed=None, **binding):
    mx.random.seed(0)
    data = data or batches()
    module = mx.mod.Module(
        net if net is not None else network(), context=ctx, fixed_param_names=fixed
    )
    module.bind(data.provide_data, data.provide_label, **binding)
    module.init_params(mx.init.Normal(0.3))
    module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 0.05})
    return module


def step(module, batch):
    module.forward_backward(batch)
    module.update()


def values(module):
    return {name: array.asnumpy() for group in module.get_params() for name, array in group.items()}


def assert_same_values(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        assert_same_bits(actual[name], expected[name])


def copied(ctx):
    return mx.storage.stats(ctx).bytes_copied_on_write


def test_fit_learns_and_calls_back(ctx, caplog, tmp_path):
    mx.random.seed(0)
    module, seen = mx.mod.Module(network(), context=ctx), []
    with caplog.at_level(logging.INFO):
        module.fit(
            batches(),
            batches(),
            ["acc", "ce"],
            mx.callback.do_checkpoint(tmp_path / "m", 6),
            [
                lambda param: seen.append((param.epoch, param.nbatch)),
                mx.callback.Speedometer(16, 2),
                mx.callback.log_train_metric(3),
            ],
            optimizer="adam",
            optimizer_params={"learning_rate": 0.05},
            begin_epoch=2,
            num_epoch=12,
        )
    assert seen == [(epoch, number) for epoch in range(2, 12) for number in range(4)]
    assert module.score(batches(), "acc") == [("accuracy", 1.0)]
    assert sorted(os.listdir(tmp_path)) == ["m-0006.params", "m-0012.params", "m-symbol.json"]
    for text in (
        "Epoch[11] Validation-accuracy=1.0",
        "Epoch[2] Train-cross-entropy=",
        "Epoch[2] Batch [0-2]\tSpeed: ",
        "Iter[2] Batch[3] Train-accuracy=",
    ):
        assert text in caplog.text


def test_fit_shows_progress_only_on_a_terminal():
    code = """if True:
        import numpy as np, mxpool as mx
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
        module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"))
        module.fit(mx.io.NDArrayIter(np.ones((6, 1)), np.ones(6), 2), num_epoch=1)
    """
    command = [sys.executable, "-c", code]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    reader, writer = pty.openpty()
    subprocess.run(
        command,
        stderr=writer,
        check=True,
        env=os.environ | {"TQDM_NCOLS": "100", "TQDM_NROWS": "20"},
    )
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(writer)
    assert all(text in shown for text in ("Epoch 0", "3/3", "accuracy="))


def test_forward_trains_only_with_an_optimiser_and_labels(ctx):
    module, batch = mx.mod.Module(network(), context=ctx), batches().next()
    with spare_budget(0):
        module.bind(batch.provide_data, batch.provide_label)
    module.init_params()
    before = values(module)
    module.forward(batch)
    module.init_optimizer()
    module.forward(mx.io.DataBatch(batch.data))
    assert_same_values(values(module), before)
    with pytest.raises(mx.MXNetError, match="training needs 'softmax_label'"):
        module.backward()
    module.forward(batch)
    module.backward()
    assert (values(module)["norm_moving_mean"] != 0).all()


def test_calls_out_of_order_say_what_is_missing(ctx):
    module, batch = mx.mod.Module(network(), context=ctx), batches().next()
    for call, cause, mend in (
        (module.init_params, "call bind", lambda: module.bind(batch.provide_data, None, False)),
        (
            module.init_optimizer,
            "for_training=False",
            lambda: module.bind(batch.provide_data, force_rebind=True),
        ),
        (module.init_optimizer, "'users_weight'.*init_params", module.init_params),
        (module.update, "init_optimizer", module.init_optimizer),
        (module.update, "forward_backward", lambda: step(module, batch)),
        (module.update, "forward_backward", list),
        (module.get_input_grads, "inputs_need_grad", list),
        (lambda: module.forward_backward(mx.io.DataBatch(batch.data)), "softmax_label", list),
        (lambda: module.fit(batches()), "num_epoch", list),
        (lambda: started(ctx, fixed=["w"]), "'w'", list),
    ):
        with pytest.raises(mx.MXNetError, match=cause):
            call()
        mend()


def test_fixed_parameters_and_null_requests_stay(ctx):
    module = started(ctx, fixed=["users_weight"], grad_req={"items_bias": "null"})
    before = values(module)
    step(module, batches().next())
    same = {name for name, array in values(module).items() if (array == before[name]).all()}
    assert same == {"users_weight", "items_bias"}


def test_input_gradients_head_gradients_and_accumulation(ctx):
    x, weight, sent = normal(0, 4, 3), normal(1, 2, 3), normal(2, 4, 2)
    net = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc")
    module, batch = mx.mod.Module(net, context=ctx), mx.io.DataBatch([nd.array(x)])
    module.bind([("data", x.shape)], inputs_need_grad=True, grad_req="add")
    module.set_params({"fc_weight": nd.array(weight)})
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    for _ in range(2):
        for _ in range(3):
            module.forward(batch)
            module.backward([nd.array(sent)])
        module.update()
        np.testing.assert_allclose(module.get_input_grads()[0], sent @ weight, atol=1e-5)
        weight = weight - 3 * sent.T @ x / 4
        np.testing.assert_allclose(values(module)["fc_weight"], weight, atol=1e-5)


def test_an_optimiser_object_is_not_rescaled(ctx):
    module = started(ctx)
    optimizer = mx.optimizer.SGD()
    with pytest.warns(UserWarning, match="rescale_grad is 1"):
        module.init_optimizer(optimizer=optimizer, force_init=True)
    assert optimizer.rescale_grad == 1


def test_a_sharing_module_sees_the_updates_and_costs_no_copy(ctx):
    data, module = batches(), mx.mod.Module(network(), context=ctx)
    module.bind(data.provide_data, data.provide_label)
    module.init_params()
    other = mx.mod.Module(network(), context=ctx)
    other.bind([("data", (1,))], for_training=False, shared_module=module)
    module.init_optimizer()
    before = copied(ctx)
    for batch in data:
        step(module, batch)
        assert_same(other.predict(batch.data[0]), module.predict(batch.data[0]))
    assert copied(ctx) == before


def test_training_never_writes_to_the_callers_arrays(ctx):
    module, batch = started(ctx), batches().next()
    params, states = module.get_params()
    before = values(module)
    step(module, batch)
    assert_same_values({name: each.asnumpy() for name, each in (params | states).items()}, before)
    module.set_params(params, states)
    assert_same_values(values(module), before)
    step(module, batch)
    assert (values(module)["items_bias"] != before["items_bias"]).all()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoint_resumes_to_the_same_bits(ctx, tmp_path, stype, mmap):
    whole = started(ctx, network(stype=stype))
    save = mx.callback.module_checkpoint(whole, tmp_path / "m", save_optimizer_states=True)
    whole.fit(batches(), epoch_end_callback=save, num_epoch=4)
    mx.random.seed(99)
    resumed = mx.mod.Module.load(tmp_path / "m", 2, True, mmap, context=ctx)
    rates = {"learning_rate": 0.05}
    resumed.fit(batches(), optimizer="adam", optimizer_params=rates, begin_epoch=2, num_epoch=4)
    assert_same_values(values(resumed), values(whole))


@pytest.mark.parametrize("has_master", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_checkpoint_of_16_bits_resumes_in_its_own_dtype(ctx, tmp_path, dtype, has_master):
    users = mx.sym.Embedding(mx.sym.var("data"), None, 8, 4, dtype=dtype, name="users")
    graph = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(users, num_hidden=8), name="softmax")
    data = mx.io.NDArrayIter(np.arange(8), np.arange(8), batch_size=8)
    rates = {"learning_rate": 0.1, "multi_precision": has_master}
    options = {"optimizer": "adam", "optimizer_params": rates, "num_epoch": 3}
    whole = mx.mod.Module(graph, context=ctx)
    save = mx.callback.module_checkpoint(whole, tmp_path / "m", save_optimizer_states=True)
    whole.fit(data, epoch_end_callback=save, **options)
    resumed = mx.mod.Module.load(tmp_path / "m", 1, True, context=ctx)
    resumed.fit(data, begin_epoch=1, **options)
    reloaded = mx.mod.Module(graph, context=ctx)
    reloaded.bind(data.provide_data, data.provide_label)
    reloaded.load_params(tmp_path / "m-0003.params")
    for module in (resumed, reloaded):
        for name, wanted in whole.get_params()[0].items():
            found = module.get_params()[0][name]
            assert found.dtype == wanted.dtype == mx.nd.zeros(1, dtype=dtype).dtype
            assert_same(found.astype("float32"), wanted.astype("float32"))


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_fine_tuning_with_more_rows(ctx, stype):
    old = started(ctx, network(stype=stype))
    old.fit(batches(), num_epoch=1)
    params, states = old.get_params()
    del params["norm_gamma"]
    data = batches(users=60, classes=7)
    module = mx.mod.Module(network(60, 7, stype), context=ctx)
    module.bind(data.provide_data, data.provide_label)
    with pytest.raises(ValueError, match="norm_gamma"):
        module.init_params(mx.init.Constant(3), params, states)
    with pytest.raises(ValueError, match="users_weight"):
        module.init_params(None, params, states, allow_missing=True)
    module.init_params(mx.init.Constant(3), params, states, allow_missing=True)
    grown = values(module)
    for name, new in (("users_weight", 3), ("items_weight", 3), ("items_bias", 0)):
        rows = params[name].shape[0]
        assert_same(grown[name][:rows], params[name])
        assert set(grown[name][rows:].flat) == {new}
    module.fit(data, num_epoch=1)
    assert module.get_params()[0]["users_weight"].stype == stype
    assert (values(module)["users_weight"][40:] != 3).any()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_memory_is_flat_and_no_table_is_copied(ctx, stype):
    data = batches(users=20_000)
    module, metric = started(ctx, network(20_000, stype=stype), data), mx.metric.create("acc")
    all_batches, seen = list(data), set()
    for number in range(40 if EMULATED else 1000):
        batch = all_batches[number % 4]
        step(module, batch)
        module.update_metric(metric, batch.label)
        if number % 4 == 3 and number > 8:
            seen.add((mx.storage.stats(ctx).in_use, copied(ctx)))
        if number % 20 == 0:
            module.score(data, "ce")
    assert len(seen) == 1


def wide(ctx, optimizer="sgd"):
    data = batches(128, 64, classes=CLASSES)
    return started(ctx, network(classes=CLASSES), data, optimizer), list(data)


def test_metrics_outlive_an_output_that_was_too_large_to_keep(ctx):
    module, (batch, _) = wide(ctx)
    names = ["acc", "ce", mx.metric.TopKAccuracy(30_000), mx.metric.Perplexity(3)]
    metric = mx.metric.create(names)
    module.forward_backward(batch)
    metric.update(batch.label, [nd.array(module.get_outputs()[0].asnumpy())])
    expected, before = metric.get()[1], copied(ctx)
    module.update()
    metric.reset()
    module.update_metric(metric, batch.label)
    np.testing.assert_allclose(metric.get()[1], expected, rtol=1e-5)
    assert copied(ctx) == before
    for call in (
        module.get_outputs,
        lambda: module.update_metric(mx.metric.np(np.dot), batch.label),
        lambda: module.update_metric(metric, [batch.label[0] + 1]),
    ):
        with pytest.raises(mx.MXNetError, match=r"\(64, 70000\).*before update"):
            call()


def test_an_output_that_the_user_keeps_stays_as_it_was(ctx):
    module, (batch, _) = wide(ctx)
    module.forward_backward(batch)
    (output,) = module.get_outputs()
    expected = output[0].asnumpy()
    module.update()
    assert_same(output[0], expected)


def test_the_same_bits_under_any_budget_and_thread_count(ctx):
    results = []
    for spare, count in ((12 * MiB, 1), (256 * MiB, 3)):
        module, data = wide(ctx)
        with spare_budget(spare), threads(count):
            for batch in data:
                step(module, batch)
        results.append(values(module))
    assert_same_values(*results)


@pytest.mark.parametrize("classes", [5, CLASSES])
@pytest.mark.parametrize(
    ("part", "value"), [("data", 40), ("data", -1), ("label", CLASSES), ("label", np.nan)]
)
def test_a_bad_id_or_label_changes_nothing(ctx, classes, part, value):
    data = batches(64, 64)
    module, batch = started(ctx, network(classes=classes), data), data.next()
    before, random_state = values(module), mx._core.random_state()
    getattr(batch, part)[0][7] = value
    with pytest.raises(mx.MXNetError, match=r"Embedding|SoftmaxOutput"):
        step(module, batch)
    with pytest.raises(mx.MXNetError, match="no gradients"):
        module.update()
    assert_same_values(values(module), before)
    assert mx._core.random_state() == random_state


@pytest.mark.parametrize("lacks_room_for", ["states", "a copy"])
def test_a_step_that_does_not_fit_changes_nothing(ctx, lacks_room_for):
    module, batch = started(ctx, network(400_000)), batches().next()
    if lacks_room_for == "a copy":
        step(module, batch)
    before, held = values(module), module.get_params()
    with spare_budget(4 * MiB), pytest.raises(mx.OutOfMemoryError):
        step(module, batch)
    assert_same_values(values(module), before)
    del held
    step(module, batch)


@pytest.mark.parametrize("delay", [0.001 * number for number in range(2, 14)])
def test_ctrl_c_leaves_whole_steps(ctx, delay):
    data = mx.io.ResizeIter(batches(), 10**9)
    module, timer = started(ctx), threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        module.fit(
            data, batch_end_callback=lambda param: param.nbatch or timer.start(), num_epoch=1
        )
    timer.join()
    again = started(ctx)
    again.fit(mx.io.ResizeIter(batches(), module._optimizer.num_update), num_epoch=1)
    assert_same_values(values(module), values(again))


def test_training_through_a_bound_symbol(ctx):
    x, y, weight = normal(0, 4, 3), normal(1, 4, 2), normal(2, 2, 3)
    scores = sym.FullyConnected(sym.var("x"), sym.var("w"), None, 2, True)
    net = sym.LinearRegressionOutput(scores, sym.var("y"))
    errors = (x @ weight.T - y) / 2
    bound = net.simple_bind(ctx, {"w": "add", "x": "write"}, x=(4, 3))
    with spare_budget(0):
        assert [grad is None for grad in bound.grad_arrays] == [False, False, True]
    for times in (1, 2):
        bound.forward(is_train=True, x=x, y=y, w=weight)
        bound.backward()
        np.testing.assert_allclose(bound.grad_dict["w"], times * errors.T @ x, atol=1e-5)
        np.testing.assert_allclose(bound.grad_dict["x"], errors @ weight, atol=1e-5)
    bound.backward()
    np.testing.assert_allclose(bound.grad_dict["w"], 3 * errors.T @ x, atol=1e-5)
    grad = nd.zeros((2, 3))
    bound = scores.bind(ctx, [nd.array(x), nd.array(weight)], {"w": grad})
    bound.forward(is_train=True)
    bound.backward(nd.array(y))
    np.testing.assert_allclose(grad, y.T @ x, atol=1e-5)
