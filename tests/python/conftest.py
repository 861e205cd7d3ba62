"""One suite for every back end.

MXPOOL_TEST_CONTEXT chooses cpu or gpu. The GPU is the emulator's if its libmxpool comes first on
LD_LIBRARY_PATH.
"""

import gc
import os
import pathlib
import re
import signal

import numpy as np
import pytest

import mxpool as mx
from left_out import LeftOut
from support import CONTEXT, ON_GPU

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--name-left-out", action="store_true", help="name each test that did not run")


def pytest_configure(config):
    if config.getoption("name_left_out"):
        config.pluginmanager.register(LeftOut())


def pytest_collection_modifyitems(items):
    """A GPU may be at hand only briefly, so the tests that say the most about it come first."""
    if ON_GPU:
        first = re.compile("gpu|main_job|torch|cupy|interop")
        items.sort(key=lambda item: not first.search(item.path.name))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Arrow is too large for the offline kit, so a GPU's machine may be unable to read tables."""
    try:
        return (yield)
    except (ImportError, AssertionError) as error:
        if ON_GPU and "No module named 'pyarrow'" in str(error):
            pytest.skip("pyarrow is not installed")
        raise


def pytest_report_header():
    return f"mxpool on {CONTEXT}: {mx._core.device_name(CONTEXT._key)}"


@pytest.fixture(autouse=True)
def ctx():
    """Makes the back end current, and afterwards restores budgets and checks for leaks."""
    # Iterators shuffle, and initialisers draw, from these, so no test may inherit their state.
    np.random.seed(0)
    mx.random.seed(0)
    if mx.storage.stats(mx.cpu()).in_use > 0:
        gc.collect()  # what a failed test or a closed Dask scheduler left behind
    before = {context: mx.storage.stats(context) for context in {CONTEXT, mx.cpu()}}
    with CONTEXT:
        yield CONTEXT
    for context, stats in before.items():
        mx.storage.set_budget(context, stats.budget)
        if mx.storage.stats(context).in_use > stats.in_use:
            gc.collect()
        assert mx.storage.stats(context).in_use <= stats.in_use


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("MXPOOL_TEST_DATA")
    if not folder:
        pytest.skip("MXPOOL_TEST_DATA is not set")
    return pathlib.Path(folder)


@pytest.fixture
def traces(data):
    return data / "traces"


@pytest.fixture(params=[""] if ON_GPU else mx._core.vector_targets(with_variants=True))
def each_vector_target(request):
    mx._core.use_vector_target(request.param)
    yield
    mx._core.use_vector_target("")
