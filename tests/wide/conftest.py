"""These tests have a process of their own, since the pools must be installed before PyTorch."""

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
