"""These tests have a process of their own, since the pools must be installed before PyTorch."""

import gc
import importlib.util

import pytest

import mxpool as mx

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    mx.plugins.torch.install(budget="4GiB")


@pytest.fixture
def budget():
    """Sets the budget for one test. A tensor of over an eighth of it may be wide."""
    yield lambda size: mx.plugins.torch.install(budget=size)
    mx.plugins.torch.install(budget="4GiB")


@pytest.fixture
def just_wide(budget):
    """A budget in which the scores of stock_support are just wide."""
    import torch

    if mx.storage.stats(mx.cpu()).in_use > 12 << 20:
        gc.collect()  # the traceback of an error holds its tensors
    budget("64MiB")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, OpenMP's waiting takes most of the time
    yield
    torch.set_num_threads(threads)
