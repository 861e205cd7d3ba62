"""Running programs with the real NumPy, PyTorch and TensorFlow, in processes of their own."""

import functools
import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import textwrap

import pytest

WORKLOADS = pathlib.Path(__file__).parents[1] / "frameworks" / "workloads.py"
RUN = ("-m", "mxpool", "run")
PRELUDE = """
import gc, os, sys, time, numpy as np, mxpool as mx
from mxpool import plugins
MiB = 1 << 20
def error_of(call):
    try:
        call()
    except Exception as error:
        return error
def status(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) << 10
"""


def needs(package):
    """CI installs them, so there a missing one fails."""
    missing = importlib.util.find_spec(package) is None and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{package} is not installed")


def python(*arguments, check=True, cwd=None, timeout=600, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"} | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def check(code, **environment):
    """Runs code whose assertions are the test's."""
    return python("-c", PRELUDE + textwrap.dedent(code), **environment)


@functools.cache
def _outcomes(framework, names, *launcher):
    return json.loads(python(*launcher, WORKLOADS, framework, *names).stdout)


def assert_same_as_stock(framework, names, name, *options):
    """One process runs all of `names`, since importing takes longer than they do."""
    stock, _ = _outcomes(framework, names)[name]
    pooled, served = _outcomes(framework, names, *RUN, *options)[name]
    assert pooled == stock
    assert served > 0
