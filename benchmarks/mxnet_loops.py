"""Prints the seconds and peak resident bytes of one loop of plain MXNet code."""

import json
import sys
import time
from collections.abc import Callable

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

Step = Callable[[int], None]


def _trainer(net: gluon.Block, batch: Callable[[int], nd.NDArray]) -> Step:
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})

    def step(number: int) -> None:
        data = batch(number)
        with autograd.record():
            loss = nd.square(net(data)).mean()
        loss.backward()
        trainer.step(1)
        loss.wait_to_read()

    return step


def training() -> Step:
    net = gluon.nn.Sequential()
    net.add(*(gluon.nn.Dense(256, "relu") for _ in range(3)), gluon.nn.Dense(10))
    data = nd.random.uniform(shape=(2048, 256))
    return _trainer(net, lambda _: data)


def sparse() -> Step:
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Embedding(500_000, 64, sparse_grad=True), gluon.nn.Dense(1))
    rng = np.random.default_rng(0)
    batches = [nd.array(rng.integers(500_000, size=(4096, 16))) for _ in range(8)]
    return _trainer(net, lambda number: batches[number % 8])


def varying() -> Step:
    table = nd.random.uniform(shape=(10_000, 1024))
    rng = np.random.default_rng(0)

    def step(_: int) -> None:
        ids = nd.array(rng.integers(10_000, size=rng.integers(4000, 20_000)))
        rows = nd.Embedding(ids, table, input_dim=10_000, output_dim=1024)
        nd.relu(rows * 2 - 1).wait_to_read()

    return step


def main(name: str) -> None:
    step = {"training": training, "sparse": sparse, "varying": varying}[name]()
    step(0)
    start = time.perf_counter()
    for number in range(30):
        step(number)
    mx.nd.waitall()
    elapsed = time.perf_counter() - start
    # Not getrusage, whose peak carries over from the parent.
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps([elapsed, peak * 1024]))


if __name__ == "__main__":
    main(sys.argv[1])
