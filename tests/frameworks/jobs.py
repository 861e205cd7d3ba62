"""Real libraries' jobs, whose memory is mostly not tensors. Usage: jobs.py NAME

Each prints a digest of its results. After its imports, each new process calls `idle`.
"""

import hashlib
import os
import subprocess
import sys

import numpy as np

MiB = 1 << 20


def idle():
    if os.path.exists(path := f"idle-{os.getpid()}"):
        return
    with open("/proc/self/status") as status, open(f"new-{path}", "w") as file:
        file.write(status.read().split("RssAnon:")[1].split()[0])
    os.rename(f"new-{path}", path)  # the process may be killed at any moment


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def keras_model():
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    tf.function(keras.layers.Dense(1))(tf.ones((1, 1)))  # which imports more
    idle()
    layers = [keras.layers.Dense(1536, activation="tanh") for _ in range(4)]  # 36 MiB
    model = keras.Sequential([keras.Input((1536,)), *layers])
    return tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec((1, 1536)))


def freeze():
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(keras_model())
    return frozen(sys.modules["tensorflow"].constant(normal(0, 1, 1536)))


def tflite():
    import tensorflow as tf

    function = keras_model()
    return [tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()]


def jax():
    import jax
    import jax.numpy as jnp

    jax.jit(jnp.sin)(1.0)
    idle()

    @jax.jit
    def step(weight, x):
        return weight - 0.1 * jax.grad(lambda w: jnp.mean(jnp.tanh(x @ w) ** 2))(weight)

    weight, x = jnp.asarray(normal(0, 16, 4096)), jnp.asarray(normal(1, 8192, 16))
    for _ in range(3):
        weight = step(weight, x)  # XLA's temporaries take 128 MiB each
    return [np.asarray(weight)]


def pandas():
    import pandas as pd

    idle()
    keys = np.random.default_rng(0).integers(20_000, size=300_000)
    left = pd.DataFrame({"key": keys.astype(str), "a": keys})
    merged = left.merge(left.rename(columns={"a": "b"})[:200_000], on="key")
    return [merged.a, merged.b, merged.key.str.len()]


def data_loader():
    import torch

    idle()

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, row):
            return torch.full((MiB,), float(row))

    loader = torch.utils.data.DataLoader(Rows(), 8, num_workers=2)  # batches of 32 MiB
    return [batch[:, -1].numpy().copy() for batch in list(loader)]


def _in_a_worker(seed):
    idle()
    _in_a_worker.kept = getattr(_in_a_worker, "kept", []) + [normal(seed, 8 * MiB)]  # noqa: RUF005
    return _in_a_worker.kept[-1][:: MiB // 8].copy()


def joblib():
    import joblib

    idle()
    sys.path.insert(0, os.path.dirname(__file__))
    from jobs import _in_a_worker as work  # a function of __main__ would be sent anew each time

    return joblib.Parallel(2)(joblib.delayed(work)(seed) for seed in range(6))


def torchrun():
    """Each rank's tensor fits in the budget alone."""
    import torch

    idle()
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
    values = torch.full((24 * MiB,), torch.distributed.get_rank() + 1.0)
    torch.distributed.all_reduce(values[:MiB])
    result = values[MiB - 1 : MiB + 1].numpy()
    is_first = torch.distributed.get_rank() == 0
    torch.distributed.destroy_process_group()
    return [result] if is_first else sys.exit()


def protobuf_in_a_bare_child():
    if len(sys.argv) == 2:
        idle()
        sys.exit(subprocess.run([sys.executable, *sys.argv, "child"], env={}).returncode)
    from google.protobuf import wrappers_pb2

    idle()
    copies = [wrappers_pb2.BytesValue(value=bytes([n]) * (24 * MiB)) for n in range(6)]
    return [each.SerializeToString()[-9:] for each in copies]


if __name__ == "__main__":
    digest = hashlib.sha256()
    for result in globals()[sys.argv[1]]():
        digest.update(result if isinstance(result, bytes) else np.ascontiguousarray(result))
    print(digest.hexdigest())
