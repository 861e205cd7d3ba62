"""After a refusal or Ctrl-C anywhere in a step, trying again gives an undisturbed run's bits."""

import contextlib
import itertools
import os
import signal
import sys
import time

import numpy as np
import pytest

import mxpool as mx
from mxpool._transaction import Transaction
from support import CONTEXT, EMULATED, MiB, assert_same_bits, host_only, spare_budget

nd, sym = mx.nd, mx.sym
PACKAGE = os.path.dirname(mx.__file__)


class Momentum(mx.optimizer.Optimizer):
    """As users write one: several writes in place, each of which allocates."""

    def create_state(self, index, weight):
        return nd.zeros(weight.shape, weight.context, weight.dtype)

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state *= 0.5
        state += grad.tostype("default") * (self._get_lr(index) / self.num_update)
        weight[:2] -= state[:2]
        weight[2:] -= state[2:]


class Untidy(mx.optimizer.SGD):
    """It scales the gradient in place, keeps lists and dictionaries, and calls built-in updates."""

    def __init__(self, **settings):
        super().__init__(momentum=0.5, **settings)
        self.steps = {}

    def create_state(self, index, weight):
        return [mx.optimizer.SGD.create_state(self, index, weight) for _ in range(3)]

    def update(self, *arguments):
        try:
            self.untidily(*arguments)
        except MemoryError:
            mx._core.plan_refusals(CONTEXT._key, 0, 0)  # rows are restored in room that was kept
            raise

    def untidily(self, index, weight, grad, state):
        self.steps[index] = self.steps.get(index, 0) + 1
        grad *= 1 / self.steps[index]
        state[0] = state[0] * 0.5 + grad.tostype("default")
        super().update(index, weight, state[0], state[1])
        nd.sgd_mom_update(weight, grad, state[2], 0.01, 0.9, out=weight)


class Run:
    def __init__(self, optimizer="adam", dtype="float32", stype="default", passes=1, **settings):
        rows, classes = (64, 70_000) if settings.pop("is_wide", False) else (6, 4)
        table = sym.var("users_weight", stype=stype, dtype=dtype)
        hidden = sym.Embedding(sym.var("data"), table, 30, 3, dtype, sparse_grad=True)
        hidden = sym.Dropout(sym.BatchNorm(hidden, fix_gamma=False, name="norm"), p=0.3)
        scores = sym.FullyConnected(hidden, num_hidden=classes, name="items")
        ids = np.random.default_rng(0).integers(30, size=3 * rows)
        self.batches = list(mx.io.NDArrayIter(ids, ids % 4, rows))
        self.passes, first = passes, self.batches[0]
        mx.random.seed(0)
        self.module = module = mx.mod.Module(
            sym.SoftmaxOutput(scores, name="softmax"), context=CONTEXT
        )
        request = "add" if passes > 1 else "write"
        module.bind(first.provide_data, first.provide_label, grad_req=request)
        module.init_params(mx.init.Normal(0.3))
        if not isinstance(optimizer, str):
            optimizer = optimizer(rescale_grad=1 / rows)
        module.init_optimizer(optimizer=optimizer, optimizer_params=settings)

    def calls(self):
        passes = self.batches[: self.passes]
        return [*(lambda b=b: self.module.forward_backward(b) for b in passes), self.module.update]

    def step(self):
        for call in self.calls():
            call()

    def bits(self):
        """A further step shows whatever is hidden: states, counts and master weights."""
        self.step()
        params = [each.asnumpy() for group in self.module.get_params() for each in group.values()]
        return [*params, np.array(mx._core.random_state())]


RUNS = {
    "adam": {},
    "sparse table": {"stype": "row_sparse"},
    "summed gradients": {"passes": 2, "optimizer": "sgd", "momentum": 0.9},
    "float16": {"dtype": "float16", "multi_precision": True},
    "rmsprop": {"optimizer": "rmsprop"},
    "a user's optimiser": {"optimizer": Momentum},
    "an untidy optimiser": {"optimizer": Untidy},
    "wide": {"is_wide": True},
}


@contextlib.contextmanager
def refusing(number):
    """Refuses all requests from that one on, so that undoing cannot lean on new memory."""
    mx._core.plan_refusals(CONTEXT._key, number, 2**40)
    try:
        yield
    finally:
        mx._core.plan_refusals(CONTEXT._key, 0, 0)


@contextlib.contextmanager
def interrupting(number):
    """Raises KeyboardInterrupt before that line of the package's own."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
    with Transaction():  # which raises one that came too late to stop a change
        pass


def check_every_failure(settings, earlier_steps, failing, places, from_the_start):
    def started():
        run = Run(**settings)
        for _ in range(earlier_steps):
            run.step()
        return run

    calm = started()
    calm.step()
    expected = calm.bits()
    for place in places:
        run, done = started(), 0
        calls, before = run.calls(), mx._core.random_state()
        with contextlib.suppress(mx.OutOfMemoryError, KeyboardInterrupt):
            with failing(place):
                for call in calls:
                    call()
                    done, before = done + 1, mx._core.random_state()
            return place
        if failing is interrupting and done < len(
            calls
        ):  # it may come when a call has done all its work
            is_updated = run.module._optimizer.num_update > earlier_steps
            done += is_updated if done == len(calls) - 1 else mx._core.random_state() != before
        restarts = from_the_start and done == len(calls) - 1
        for call in calls[0 if restarts else done :]:
            call()
        for found, wanted in zip(run.bits(), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, f"after a failure at {place}")
            assert_same_bits(found, wanted)
    raise AssertionError("the step never finished")


@pytest.mark.parametrize(("earlier_steps", "from_the_start"), [(0, True), (1, True), (1, False)])
@pytest.mark.parametrize("name", RUNS)
def test_every_allocation_of_a_step_may_be_refused(name, earlier_steps, from_the_start):
    if EMULATED and (name == "wide" or not from_the_start):
        pytest.skip("too slow on the emulator")
    places = range(0, 10_000, 7 if EMULATED else 1)
    assert check_every_failure(RUNS[name], earlier_steps, refusing, places, from_the_start) > 10


@host_only
@pytest.mark.parametrize("earlier_steps", [0, 1])
@pytest.mark.parametrize("name", [name for name in RUNS if name != "wide"])
def test_ctrl_c_may_come_at_any_line(name, earlier_steps):
    stride = 11 if isinstance(RUNS[name].get("optimizer", ""), str) else 97
    places = range(0, 100_000, int(os.environ.get("MXPOOL_TEST_EVERY_NTH_LINE", stride)))
    assert check_every_failure(RUNS[name], earlier_steps, interrupting, places, False) > 100


def test_ctrl_c_during_the_last_change_comes_after_the_call():
    made = []
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        with Transaction() as step:
            step.on_failure(made.clear)
            step.commit(made.append, "change")
            signal.raise_signal(signal.SIGINT)
        made.append("returned")
        time.sleep(60)
    assert made == ["change", "returned"]


def test_a_write_that_is_refused_a_copy_needs_no_undoing():
    weight, grad = nd.ones((512, 1024)), nd.ones((512, 1024))
    updater = mx.optimizer.get_updater(Momentum())
    updater(0, grad, weight)
    held, before = [weight * each for each in range(3)], weight.asnumpy()
    with spare_budget(MiB), pytest.raises(mx.OutOfMemoryError):
        updater(0, grad, weight)
    assert_same_bits(weight, before)
    assert_same_bits(held[1], before)
    assert updater.optimizer.num_update == 1
