import json
import signal
import subprocess

import numpy as np
import pytest

import mxpool as mx
import optimizer_cases
from mxpool import nd
from mxpool.optimizer import create, get_updater
from optimizer_cases import OPTIMIZERS
from support import MiB, array, assert_same, assert_same_bits, mxnet_python, normal, spare_budget


def updater_for(key, **more):
    name, settings = OPTIMIZERS[key]
    return get_updater(create(name, **settings | more))


def rows(values, ids, length):
    values = np.float32(values)
    return nd.sparse.row_sparse_array((values, ids), shape=(length, *values.shape[1:]))


@pytest.fixture(scope="module")
def mxnet_says(tmp_path_factory):
    path = tmp_path_factory.mktemp("mxnet") / "outcomes.json"
    subprocess.run([mxnet_python(), optimizer_cases.__file__, path], check=True, timeout=300)
    return json.loads(path.read_text())


@pytest.mark.parametrize("case", optimizer_cases.RUNS)
def test_twenty_steps_follow_mxnet(mxnet_says, case):
    ours = optimizer_cases.trajectory(mx, case)
    np.testing.assert_allclose(ours, mxnet_says[case], rtol=2e-5, atol=5e-6)


@pytest.mark.parametrize("case", optimizer_cases.CALLS)
def test_update_operators_follow_mxnet(mxnet_says, case):
    np.testing.assert_allclose(optimizer_cases.call(mx, case), mxnet_says[case], 1e-5, 1e-6)


@pytest.mark.parametrize(("lazy", "expected"), [(True, [1, 0.75, 1]), (False, [0.95, 0.75, 0.95])])
def test_absent_rows_decay_only_if_the_update_is_not_lazy(lazy, expected):
    weight = nd.ones((3, 1))
    updater_for("sgd", learning_rate=0.1, wd=0.5, lazy_update=lazy)(0, rows([[2]], [1], 3), weight)
    np.testing.assert_allclose(weight.asnumpy().ravel(), expected, rtol=1e-6)


def test_a_weight_gains_the_row_that_it_lacks():
    weight = rows([[3]], [0], 3)
    updater_for("sgd", learning_rate=0.1)(0, rows([[2]], [2], 3), weight)
    assert_same(weight, np.float32([[3], [0], [-0.2]]))
    assert_same(weight.indices, np.int64([0, 2]))


@pytest.mark.parametrize("key", OPTIMIZERS)
def test_a_billion_rows_cost_what_is_used(key):
    """And they get what the same rows of a small dense table get."""
    rng, spacing = np.random.default_rng(0), 10**9 // 200
    small, on_small, on_huge = nd.zeros((200, 8)), updater_for(key), updater_for(key)
    with spare_budget(8 * MiB):
        huge = nd.sparse.zeros("row_sparse", (10**9, 8))
        for step in range(20):
            ids, values = rng.choice(200, 16, replace=False), normal(step, 16, 8)
            on_huge(0, rows(values, ids * spacing, 10**9), huge)
            on_small(0, rows(values, ids, 200), small)
        assert_same(huge[np.arange(200) * spacing], small)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("key", ["sgd", "adam", "group"])
def test_a_thousand_steps_copy_nothing_and_keep_nothing(ctx, key, stype):
    weights = [array(normal(0, 500, 8)).tostype(stype), nd.zeros(8)]
    grads = [[rows(normal(i, 50, 8), np.arange(i, 500, 10), 500), nd.ones(8)] for i in range(10)]
    updater, copied = updater_for(key), mx.storage.stats(ctx).bytes_copied_on_write
    for step in range(1000):
        updater([0, 1], grads[step % 10], weights)
        if step == 19:
            in_use = mx.storage.stats(ctx).in_use
    assert mx.storage.stats(ctx).in_use <= in_use
    assert mx.storage.stats(ctx).bytes_copied_on_write == copied


class Halving(mx.lr_scheduler.LRScheduler):
    """Keeps its place, as MXNet's schedulers do."""

    last = 0

    def __call__(self, num_update):
        self.base_lr /= 2 ** (num_update - self.last)
        self.last = num_update
        return self.base_lr


@pytest.mark.parametrize("key", OPTIMIZERS)
@pytest.mark.parametrize("refused_at", [0, 2])
def test_a_refused_step_changes_nothing(key, refused_at):
    def run(is_refused):
        updater = updater_for(key, lr_scheduler=Halving(0.1))
        weights, good = [nd.ones((4, 2)), nd.ones((3, 2))], [nd.ones((4, 2)), nd.ones((3, 2))]
        for step in range(4):
            if is_refused and step == refused_at:
                with pytest.raises(mx.MXNetError, match="does not suit"):
                    updater([0, 1], good, [weights[0], nd.ones((5, 2))])
            updater([0, 1], good, weights)
        assert updater.optimizer.num_update == 4
        return nd.concatenate(weights)

    assert_same_bits(run(True), run(False))


def test_a_step_that_does_not_fit_changes_nothing():
    updater, first, table = updater_for("adam"), nd.ones(2), rows(np.ones((1, 1024)), [0], 10**6)
    grads = [nd.ones(2), rows(np.ones((2000, 1024)), np.arange(2000), 10**6)]
    with spare_budget(12 * MiB), pytest.raises(mx.OutOfMemoryError):
        updater([0, 1], grads, [first, table])
    assert (updater.optimizer.num_update, updater.states) == (0, {})
    assert_same(first, np.float32([1, 1]))
    assert_same(table[:3].sum(axis=1), np.float32([1024, 0, 0]))


def test_an_interrupt_leaves_counts_and_weights_in_step():
    updater, weight = updater_for("sgd", learning_rate=1), nd.zeros(20_000)
    grad = nd.full(20_000, -1)

    def train_for(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while True:
            updater(0, grad, weight)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for trial in range(100):
            with pytest.raises(KeyboardInterrupt):
                train_for(2e-4 + trial * 1e-6)
            assert set(weight.asnumpy()) == {updater.optimizer.num_update}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_users_optimisers_are_called(monkeypatch):
    monkeypatch.setattr(mx.optimizer.Optimizer, "opt_registry", {})

    @mx.optimizer.register
    class Sign(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count(index)
            weight[:] -= self._get_lr(index) * (grad.sign() + self._get_wd(index) * weight)

    @mx.optimizer.register
    class Doubled(mx.optimizer.SGD):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad * 2, state)

    for name, expected in [("sign", 0), ("DOUBLED", -3.5)]:
        updater, weight = get_updater(create(name, learning_rate=0.5, wd=1)), nd.ones(1)
        updater(["w"], [nd.array([4])], [weight])
        assert (weight.asscalar(), updater.optimizer.num_update) == (expected, 1)


def test_multi_precision_keeps_steps_that_float16_would_lose():
    for is_wide, expected in [(True, 0.99), (False, 1)]:
        updater = updater_for("sgd", learning_rate=1e-4, multi_precision=is_wide)
        weight, grad = nd.ones(2, dtype="float16"), nd.ones(2, dtype="float16")
        for _ in range(100):
            updater(0, grad, weight)
        assert_same(weight, np.float16([expected] * 2))


def test_the_learning_rate_can_be_set_or_scheduled():
    optimizer = create("sgd")
    optimizer.set_learning_rate(0.5)
    assert optimizer.learning_rate == 0.5
    scheduler = mx.lr_scheduler.FactorScheduler(2, 0.5)
    optimizer = create("sgd", learning_rate=8, lr_scheduler=scheduler, begin_num_update=5)
    assert optimizer.learning_rate == 2
    assert scheduler(1) == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("create('lion')", "no optimiser 'lion'.*adagrad"),
        ("create('sgd', learning_rate='fast')", "learning_rate must be a number"),
        ("create('sgd', wd=float('nan'))", "wd is nan"),
        ("create('sgd', momentum=-1)", "momentum is -1"),
        ("create('adam', beta1=1)", "beta1 is 1.*below 1"),
        ("create('sgd', lr_scheduler=0.1)", "must be a scheduler"),
        ("create('sgd', lr_scheduler=abs).set_learning_rate(1)", "lr_scheduler sets it"),
        ("get_updater('sgd')", "needs an Optimizer"),
        ("get_updater(mx.optimizer.Optimizer())(0, g, w)", "must define update"),
        ("step('sgd', lr_scheduler=lambda _: float('nan'))(0, g, w)", "learning rate is nan"),
        ("step('group', wd=0.1)(0, g, w)", "no weight decay"),
        ("step('ftrl', learning_rate=0)(0, g, w)", "divides by"),
        ("step('adam')(0, g, w.asnumpy())", "a weight must be an NDArray"),
        ("step('adam')(0, None, w)", "a gradient must be an NDArray"),
        ("step('adam')([0, 1], [g], [w])", "2 indices, 1 gradients"),
        ("step('adam')([0], g, w)", "needs lists"),
        ("step('sgd')([0, 1], [g, g], [w, w])", "twice"),
        ("step('sgd')(0, g.astype('float64'), w)", "gradient.*float64"),
        ("step('sgd')(0, g, w.astype('int32'))", "floats"),
        ("create('adam').update(0, w, g, None)", "keeps 2 arrays"),
        ("nd.sgd_update(w, g, None, out=w)", "lr must be a number"),
        ("nd.sgd_mom_update(w, g, w, 0.1, out=nd.ones(3))", "out has shape"),
        ("nd.adam_update(w, g, nd.ones(3), nd.ones(3), 0.1, out=w)", "state.*does not suit"),
        ("mx.lr_scheduler.FactorScheduler(0)", "step is 0"),
        ("mx.lr_scheduler.FactorScheduler(1, 2)", "factor is 2"),
        ("mx.lr_scheduler.MultiFactorScheduler([3, 3])", "must increase"),
        ("mx.lr_scheduler.CosineScheduler(5, warmup_steps=5)", "max_update is 5"),
        ("mx.lr_scheduler.PolyScheduler(5, warmup_mode='cubic')", "warmup_mode"),
        ("mx.lr_scheduler.PolyScheduler(5, warmup_begin_lr=1)", "above base_lr"),
    ],
)
def test_bad_input_is_named(call, message):
    names = {"step": updater_for, "w": nd.ones((2, 2)), "g": nd.ones((2, 2))}
    with pytest.raises(mx.MXNetError, match=message):
        eval(call, globals(), names)
    assert_same(names["w"], np.ones((2, 2), np.float32))


@pytest.mark.parametrize("uses_operator", [False, True])
def test_a_random_variable_stays_a_variable_through_its_updates(uses_operator):
    mx.random.seed(0)
    weight, updater = nd.random.randn(600, 1000), updater_for("sgd", learning_rate=0.25)
    first = weight.asnumpy()
    weight.attach_grad()
    for _ in range(3):
        with mx.autograd.record():
            loss = (weight * weight).sum()
        loss.backward()
        if uses_operator:
            nd.sgd_update(weight, weight.grad, 0.25, out=weight)
        else:
            updater(0, weight.grad, weight)
    assert_same(weight, first / 8)
