"""Threads that share a Module."""

import concurrent.futures
import sys
import threading

import numpy as np
import pytest

import mxpool as mx
from support import assert_same

nd, sym = mx.nd, mx.sym
THREADS, ROUNDS = 4, 300


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def together(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        work(number)

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


def line(ctx):
    """a * data + b. The first batch has to convert the parameters."""
    net = sym.broadcast_add(sym.broadcast_mul(sym.var("data"), sym.var("a")), sym.var("b"))
    module = mx.mod.Module(net, context=ctx)
    module.set_params({"a": nd.array([2], dtype="float64"), "b": nd.array([-2], dtype="float64")})
    module.bind([("data", (1,))])
    return module


def test_each_thread_gets_its_own_predictions(ctx):
    module = line(ctx)

    def work(number):
        values = np.arange(number + 2, dtype=np.float32) + 100 * number
        batches = mx.io.NDArrayIter(values, batch_size=number + 1)
        for _ in range(ROUNDS):
            assert_same(module.predict(values), 2 * values - 2)
            assert_same(module.predict(batches), 2 * values - 2)
            parts = [outputs[0].asnumpy() for outputs, _, _ in module.iter_predict(batches)]
            assert_same(np.concatenate(parts), 2 * values - 2)

    together(work)


def test_a_thread_that_runs_at_every_line_of_predict_changes_nothing(ctx):
    module, others = line(ctx), []
    module.predict(np.ones(1))

    def interrupt(frame, event, _):
        if event == "line":
            others.append(pool.submit(module.predict, np.zeros(3)).result(60))
        return interrupt

    batches, previous = mx.io.NDArrayIter(np.float32([5, 6, 7]), batch_size=2), sys.gettrace()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        sys.settrace(interrupt)
        try:
            bare, joined = module.predict(np.float32([4])), module.predict(batches)
        finally:
            sys.settrace(previous)
    assert_same(bare, np.float32([6]))
    assert_same(joined, np.float32([8, 10, 12]))
    assert {tuple(each.asnumpy()) for each in others} == {(-2, -2, -2)}


def test_a_batch_sees_the_old_parameters_or_the_new(ctx):
    module = line(ctx)

    def work(number):
        for step in range(ROUNDS):
            if number == 0:
                module.set_params({"a": nd.array([step]), "b": nd.array([-step])})
                assert module.predict(np.float32([2])).asscalar() == step
            elif number == 1:
                module.reshape([("data", (step + 1,))])
            else:
                assert module.predict(np.float32([1])).asscalar() == 0

    together(work)
