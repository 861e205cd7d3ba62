"""Ordinary programs. Prints, for each, a digest of its results and the requests that a pool served.

Usage: workloads.py FRAMEWORK NAME...
"""

import concurrent.futures
import hashlib
import importlib
import json
import multiprocessing
import os
import sys

import numpy as np


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def on_threads(work):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        return list(threads.map(work, range(16)))


def numpy_pandas():
    import pandas as pd

    frame = pd.DataFrame({"key": np.arange(50_000) % 97, "value": normal(0, 50_000)})
    means = frame.groupby("key").value.mean().rename("mean")
    joined = frame.join(means, on="key").sort_values(["mean", "value"])
    return [joined.to_numpy(), frame.value.rolling(50).std().to_numpy()]


def numpy_scipy():
    import scipy.fft
    import scipy.linalg
    import scipy.sparse

    sparse = scipy.sparse.csr_matrix(np.maximum(normal(0, 500, 500) - 1.5, 0))
    dense = normal(1, 200, 200)
    return [(sparse @ sparse.T).toarray(), scipy.linalg.inv(dense), scipy.fft.rfft2(dense)]


def numpy_resize():
    grown = np.arange(3)
    for size in (5, 40, 41, 70_000, 70_001, 900_000, 600_000, 7, 0, 300):
        grown.resize(size, refcheck=False)
        grown[size // 2 :] += size
        yield grown.copy()
    yield np.fromiter(range(300_000), "int32")
    yield np.loadtxt([f"{i} {i * i}" for i in range(20_000)])


def numpy_zeros_after_reuse():
    for size in (1, 100, 70_000, 300_000, 3_000_001):
        np.full(size, 7.0)
        yield np.zeros(size)


def numpy_threads():
    return on_threads(lambda seed: np.sort(normal(seed, 20_000)).cumsum())


def doubled(seed):
    return normal(seed, 50_000) * 2


def numpy_fork():
    with multiprocessing.get_context("fork").Pool(2) as workers:
        return workers.map(doubled, range(6))


def torch_training():
    import torch

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(96, 3, 16, 16), torch.randint(10, (96,)))
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten()]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 14 * 14, 10))
    optimizer = torch.optim.Adam(net.parameters())
    for images, labels in torch.utils.data.DataLoader(data, 16, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(images), labels).backward()
        optimizer.step()
    return [each.detach() for each in net.parameters()]


def torch_compile():
    import torch

    weight = torch.from_numpy(normal(0, 64, 64))
    return [torch.compile(lambda x: (x @ weight).relu() + 1)(weight * 2)]


def torch_resize_and_zeros():
    import torch

    grown = torch.arange(5.0).resize_(400_000)[:5].clone()
    torch.full((400_000,), 7.0)
    return [grown, torch.zeros(400_000)]


def torch_threads():
    import torch

    return on_threads(lambda seed: torch.tensor(normal(seed, 20_000)).sort()[0])


def tensorflow_keras():
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten()]
    net = keras.Sequential([keras.Input((16, 16, 3)), *layers, keras.layers.Dense(1)])
    net.compile("adam", "mse")
    net.fit(normal(0, 96, 16, 16, 3), normal(1, 96), batch_size=16, epochs=2, verbose=0)
    return net.get_weights()


def tensorflow_function(jit_compile=False):
    import tensorflow as tf

    def layers(x):
        return tf.nn.softmax(tf.tanh(x @ x) @ tf.transpose(x))

    return [tf.function(layers, jit_compile=jit_compile)(tf.constant(normal(0, 400, 400)))]


def tensorflow_xla():
    return tensorflow_function(jit_compile=True)


def tensorflow_refilled_buffer():
    """malloc maps an array of this size 16 bytes past a page, so TensorFlow always copies it."""
    import tensorflow as tf

    def rows():
        buffer = np.zeros(9 << 20, "f4")
        for number in range(3):
            buffer[:] = number
            yield buffer

    data = tf.data.Dataset.from_generator(
        rows, output_signature=tf.TensorSpec([9 << 20], "float32")
    )
    return [batch[:, 0] for batch in data.batch(3)]


def tensorflow_threads():
    import tensorflow as tf

    return on_threads(lambda seed: tf.sort(normal(seed, 20_000)))


def main(framework, *names):
    module = importlib.import_module(framework)
    if framework == "tensorflow":  # allowed only while no tensor has been made
        module.config.threading.set_inter_op_parallelism_threads(1)
    is_job = "MXPOOL_JOB" in os.environ
    plugin = importlib.import_module(f"mxpool.plugins.{framework}") if is_job else None
    outcomes, kept = {}, []
    for name in names:
        before = plugin.stats().num_allocs if plugin else 0
        results = list(globals()[f"{framework}_{name}"]())
        served = plugin.stats().num_allocs - before if plugin else 0
        digest = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in results))
        outcomes[name] = digest.hexdigest(), served
        kept += results
    os.write(1, json.dumps(outcomes).encode())
    return kept


if __name__ == "__main__":
    alive_at_exit = main(*sys.argv[1:])
