"""Plain MXNet code. Prints a digest of each workload's results, and how often it used the pool."""

import hashlib
import json
import os
import sys
import tempfile
import threading

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd


def dense_operators():
    a = nd.random.normal(shape=(200, 300))
    return [nd.dot(a, a.T), nd.softmax(a), nd.topk(a, k=7), a.sum(axis=0), nd.sort(a[::2, 1:])]


def sparse_operators():
    dense = nd.relu(nd.random.normal(-1, shape=(60, 40)))
    csr, rows = dense.tostype("csr"), dense.tostype("row_sparse")
    kept = nd.sparse.retain(rows, nd.array([1, 7]))
    return [nd.dot(csr, dense.T), nd.dot(csr, dense, transpose_a=True), kept + rows, csr[3:9]]


def module_fit():
    weight = mx.sym.var("weight", stype="row_sparse")
    rows = mx.sym.contrib.SparseEmbedding(mx.sym.var("data"), weight, input_dim=500, output_dim=8)
    module = mx.mod.Module(
        mx.sym.SoftmaxOutput(mx.sym.FullyConnected(rows, num_hidden=3), name="softmax")
    )
    data = mx.io.NDArrayIter(np.random.randint(500, size=(96, 4)), np.arange(96) % 3, 16)
    module.fit(data, num_epoch=2, initializer=mx.init.Normal(0.1))
    return [module.predict(data)]


def gluon_sparse_grad():
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Embedding(500, 8, sparse_grad=True), gluon.nn.Dense(1))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for batch in range(4, 24):
        with autograd.record():
            loss = (net(nd.array(np.random.randint(500, size=(batch, 3)))) - 1) ** 2
        loss.backward()
        trainer.step(batch)
    return [parameter.data() for parameter in net.collect_params().values()]


def onednn_convolution():
    assert mx.runtime.Features().is_enabled("MKLDNN")
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(16, 3, activation="relu"), gluon.nn.MaxPool2D(), gluon.nn.Conv2D(8, 3))
    net.initialize()
    net.hybridize()
    return [net(nd.random.uniform(shape=(batch, 3, 32, 32))) for batch in (4, 2, 9)]


def save_and_load():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "arrays.params")
        nd.save(path, [nd.random.uniform(shape=(50, 9)), nd.eye(9).tostype("row_sparse")])
        return nd.load(path)


def data_loader_with_workers():
    dataset = gluon.data.ArrayDataset(nd.random.uniform(shape=(64, 500))).transform(lambda x: x * 2)
    loader = gluon.data.DataLoader(dataset, batch_size=8, num_workers=2)
    return [batch.as_in_context(mx.cpu()) + 1 for batch in loader]


def many_threads():
    results = [None] * 8

    def work(number):
        total = nd.zeros(1)
        for size in range(1, 150):
            total = total + nd.full(size * 37, number).max()
        results[number] = total

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def pool_allocations():
    if "MXPOOL_JOB" not in os.environ:
        return 0
    import mxpool

    return mxpool.plugins.mxnet.stats().num_allocs


def main():
    outcomes = {}
    for name in sys.argv[1:]:
        mx.random.seed(1)
        np.random.seed(1)
        before = pool_allocations()
        values = b"".join(array.asnumpy().tobytes() for array in globals()[name]())
        outcomes[name] = [hashlib.sha256(values).hexdigest(), pool_allocations() - before]
    print(json.dumps(outcomes))

    # Left queued for the exit.
    unread = nd.ones((500, 500))
    for _ in range(30):
        unread = nd.dot(unread, unread) / 500


if __name__ == "__main__":
    main()
