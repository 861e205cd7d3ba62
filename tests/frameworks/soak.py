"""Threads in which NumPy, PyTorch, TensorFlow and mxpool share one budget, and check their values.

test_soak.py runs this under `mxpool run`, with the number of seconds as its argument.
"""

import collections
import gc
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
import torch

import mxpool as mx

THREADS, STEPS, TOO_MANY = 4, 40, 1 << 31


def numbers(rng, *shape):
    """Whole, so that sums are exact in any order."""
    return np.float32(rng.integers(-4, 5, shape))


def problem(rng):
    """Rows, a weight, and the weight's gradient for the sum of the squared products."""
    x, w = numbers(rng, rng.integers(1, 3000), 16), numbers(rng, 16, rng.integers(1, 100))
    return x, w, 2 * x.T @ (x @ w)


def numpy_resizes(rng):
    values = np.arange(rng.integers(1, 300_000))
    count = len(values)
    values.resize(2 * count, refcheck=False)
    assert values.sum() == count * (count - 1) // 2


def torch_trains(rng):
    x, w, expected = problem(rng)
    weight = torch.tensor(w, requires_grad=True)
    (torch.tensor(x) @ weight).square().sum().backward()
    assert np.array_equal(weight.grad.numpy(), expected)


def tensorflow_trains(rng):
    x, w, expected = problem(rng)
    weight = tf.constant(w)
    with tf.GradientTape() as tape:
        tape.watch(weight)
        loss = tf.reduce_sum(tf.square(tf.constant(x) @ weight))
    assert np.array_equal(tape.gradient(loss, weight).numpy(), expected)


def mxpool_trains_on_torchs_memory(rng):
    x, w, expected = problem(rng)
    weight = mx.nd.array(w)
    weight.attach_grad()
    with mx.autograd.record():
        loss = (mx.nd.from_dlpack(torch.tensor(x)) @ weight).square().sum()
    loss.backward()
    assert np.array_equal(weight.grad.asnumpy(), expected)


def torch_uses_the_wide_loss(rng):
    x, w = (torch.tensor(numbers(rng, rows, 8) / 4) for rows in (30, 5000))
    labels, w = torch.tensor(rng.integers(5000, size=30)), w.requires_grad_()
    (ours,) = torch.autograd.grad(mx.plugins.torch.linear_cross_entropy(x, w, labels), w)
    (theirs,) = torch.autograd.grad(torch.nn.functional.cross_entropy(x @ w.T, labels), w)
    assert torch.allclose(ours, theirs, atol=1e-6)


def be_refused(rng):
    make, error = [
        (np.ones, MemoryError),
        (torch.ones, RuntimeError),
        (lambda count: mx.nd.ones(count).materialize(), mx.OutOfMemoryError),
    ][rng.integers(3)]
    try:
        make(TOO_MANY)
    except error:
        return
    raise AssertionError("a request beyond the budget was granted")


JOBS = (
    *(numpy_resizes, torch_trains, tensorflow_trains),
    *(mxpool_trains_on_torchs_memory, torch_uses_the_wide_loss, be_refused),
)


def work(seed):
    rng, done = np.random.default_rng(seed), collections.Counter()
    for _ in range(STEPS):
        job = JOBS[rng.integers(len(JOBS))]
        job(rng)
        done[job.__name__] += 1
        stats = mx.storage.stats()
        assert stats.in_use <= stats.committed <= stats.budget
    return done


def main(seconds):
    done, rounds, deadline = collections.Counter(), [], time.monotonic() + seconds
    while len(rounds) < 3 or time.monotonic() < deadline:
        with ThreadPoolExecutor(THREADS) as pool:  # new threads, whose caches must be given back
            seeds = range(THREADS * len(rounds), THREADS * (len(rounds) + 1))
            done += sum(pool.map(work, seeds), collections.Counter())
        gc.collect()
        mx.cpu().empty_cache()
        with open("/proc/self/statm") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        rounds.append({"resident": resident, "in_use": mx.storage.stats().in_use})
    served = [getattr(mx.plugins, name).stats().num_allocs for name in sys.argv[2:]]
    report = {"done": done, "rounds": rounds, "served": served}
    print(json.dumps(report | {"bad_frees": mx.storage.stats().num_bad_frees}))


main(float(sys.argv[1]))
