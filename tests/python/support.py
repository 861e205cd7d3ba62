import contextlib
import ctypes
import os
import pathlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import mxpool as mx

TESTS = pathlib.Path(__file__).parent  # with the samples of stored formats
ROOT = TESTS.parents[1]
CONTEXT = mx.Context(os.environ.get("MXPOOL_TEST_CONTEXT", "cpu"))
ON_GPU = CONTEXT.device_type == "gpu"
EMULATED = ON_GPU and "emulator" in mx._core.device_name(CONTEXT._key)
PAGE = 2 << 20 if ON_GPU else os.sysconf("SC_PAGESIZE")
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(mx.__file__))
MiB = 1 << 20
WIDTH = 2_997_129
DTYPES = ["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]

gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs a GPU or the emulator")
emulator_only = pytest.mark.skipif(not EMULATED, reason="needs the emulator's settings")
hardware_only = pytest.mark.skipif(EMULATED or not ON_GPU, reason="needs a real GPU")
host_only = pytest.mark.skipif(ON_GPU, reason="runs with the CPU back end")


def array(values, ctx=None):
    """Keeps NumPy's dtype."""
    values = np.asarray(values)
    return mx.nd.array(values, ctx=ctx, dtype=values.dtype)


def as_numpy(values):
    """By asnumpy, which does not warn of a copy beyond the budget."""
    return values.asnumpy() if isinstance(values, mx.nd.NDArray) else np.asarray(values)


def assert_same(actual, expected):
    actual, expected = as_numpy(actual), as_numpy(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)


def from_chunks(source):
    """Also checks that the chunks cover the array once, in row-major order."""
    positions = np.arange(np.prod(source.shape, dtype=np.int64)).reshape(source.shape)
    result = np.empty(source.shape, source.dtype)
    done = 0
    for index, block in source.iter_chunks():
        assert block.shape == result[index].shape
        assert_same(positions[index].ravel(), np.arange(done, done + block.size))
        result[index] = block
        done += block.size
    assert done == result.size
    return result


@contextlib.contextmanager
def spare_budget(spare, ctx=CONTEXT):
    """A budget of what is live now, and `spare` bytes more."""
    stats = mx.storage.stats(ctx)
    mx.storage.set_budget(ctx, stats.committed - stats.cached + spare)
    try:
        yield
    finally:
        mx.storage.set_budget(ctx, stats.budget)


@contextlib.contextmanager
def emulator_counts(*names):
    """Yields a dict that gets what the block added to those counters."""
    read, counts = ctypes.CDLL("libmxpool.so").cuda_emulator_get, {}
    mx.nd.waitall()
    before = {name: read(name.encode()) for name in names}
    yield counts
    counts.update({name: read(name.encode()) - before[name] for name in names})


@contextlib.contextmanager
def emulator_settings(**values):
    """They hold for the work that the block queues, which is done when it ends."""
    emulator = ctypes.CDLL("libmxpool.so")
    before = {name: emulator.cuda_emulator_get(name.encode()) for name in values}
    mx.nd.waitall()
    try:
        for name, value in values.items():
            emulator.cuda_emulator_set(name.encode(), ctypes.c_int64(value))
        yield
        mx.nd.waitall()
    finally:
        for name, value in before.items():
            emulator.cuda_emulator_set(name.encode(), ctypes.c_int64(value))


def huge_lookup(batch=1000):
    """A lazy (batch, WIDTH) output with 24 MB behind it. See huge_value."""
    rows = np.arange(WIDTH, dtype=np.float32) + np.float32([[1], [3]])
    weight = mx.nd.sparse.row_sparse_array((rows, [1, 3]), shape=(100_000, WIDTH))
    ids = mx.nd.array(np.arange(batch) % 4)
    return mx.nd.contrib.SparseEmbedding(ids, weight, input_dim=100_000, output_dim=WIDTH)


def huge_value(row, column):
    return np.float32((row % 2) * (row % 4 + column))


def run_python(code, check=True, **environment):
    """Runs code in a new process, which has `mx`, `np`, and the back end as `ctx`."""
    prelude = f"import numpy as np, mxpool as mx; ctx = mx.{CONTEXT}\n"
    result = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or result.returncode == 0, result.stderr
    return result.stdout if check else result


def mxnet_python(same_version=False):
    """With `same_version`, it can also import this build of mxpool."""
    path = os.environ.get("MXPOOL_MXNET_PYTHON")
    if not path:
        pytest.skip("MXPOOL_MXNET_PYTHON does not name a Python that has MXNet 1.9.1")
    ask = [path, "-c", "import sys; print(sys.version_info[1])"]
    if same_version and int(subprocess.check_output(ask)) != sys.version_info[1]:
        pytest.skip("MXNet's Python is of another version than this build")
    return path


def run_mxnet(code):
    """Runs code in a new process, in which `mx` is the real MXNet."""
    source = "import numpy as np, mxnet as mx\n" + textwrap.dedent(code)
    result = subprocess.run(
        [mxnet_python(), "-c", source], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same_bits(actual, expected):
    actual, expected = as_numpy(actual), as_numpy(expected)
    assert_same(actual, expected)
    assert_same(
        np.signbit(actual) & (actual == actual), np.signbit(expected) & (expected == expected)
    )


@contextlib.contextmanager
def threads(count):
    before = mx.storage.num_threads()
    mx.storage.set_num_threads(count)
    try:
        yield
    finally:
        mx.storage.set_num_threads(before)


def ramp_params(width=WIDTH):
    """Of a model whose score for user u and item i is i % 1024 + u."""
    users = np.stack([np.ones(1000), np.arange(1000)], 1).astype(np.float32)
    items = np.stack([np.arange(width) % 1024, np.ones(width)], 1)
    return {
        "users_weight": mx.nd.sparse.row_sparse_array((users, np.arange(1000))),
        "items_weight": mx.nd.array(items),
    }


def ramp_symbol(width=WIDTH):
    users = mx.sym.contrib.SparseEmbedding(
        mx.sym.var("data"), input_dim=1000, output_dim=2, name="users"
    )
    return mx.sym.FullyConnected(users, num_hidden=width, no_bias=True, name="items")


def ramp(users, width=WIDTH):
    return ramp_symbol(width).eval(data=mx.nd.array(users), **ramp_params(width))[0]
